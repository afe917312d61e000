"""Capacity is what pods can use, and use is what cannot be given back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.agent.host.capacity import parse_hugepages, parse_zfs_cache
from tests.agent.host.test_usage import GIB, ticks, write_stat
from tests.support.hosts import Host


def write_meminfo(host, available, *more):
    sizes = {"MemTotal": 64, "MemFree": 1, "MemAvailable": available}
    host.write("proc/meminfo", "\n".join([*(f"{name}: {size * 2**20} kB" for name, size in sizes.items()), *more]))


def arcstats(**fields):
    lines = [f"{name:<32}4    {value}" for name, value in {"hits": 7, **fields, "l2_size": 9, "hdr_size": 5}.items()]
    return "\n".join(["13 1 0x01 123 33456 1 2", "name                            type data", *lines])


def sample_of(host, start_sampler, busy, **options):
    """`busy` has the percent of each CPU that /proc/stat lists, or None for one whose times stand still."""
    write_stat(host, **{f"cpu{cpu}": ticks(5, 5) for cpu in range(len(busy))})
    sampler = start_sampler(host, **options)
    later = [ticks(5, 5) if each is None else ticks(5 + each, 105 - each) for each in busy]
    write_stat(host, **{f"cpu{cpu}": times for cpu, times in enumerate(later)})
    return sampler.sample(), sampler.adjustments()


@pytest.mark.parametrize("file", ["sys/devices/system/cpu/isolated", "sys/fs/cgroup/cpuset.cpus.isolated"])
def test_isolated_cpus_are_neither_capacity_nor_use(tmp_path, start_sampler, file):
    host = Host(tmp_path, sockets=[range(8), range(8, 16)], real_proc=False)
    host.write(file, "4-15")
    busy = [100] * 5 + [0] * 11
    sample, notes = sample_of(host, start_sampler, busy)
    assert [(each.cpu_capacity, each.cpu_used) for each in (sample.machine, sample.sockets[0])] == [(4, 4)] * 2
    assert not sample.sockets[1].HasField("cpu_capacity")
    assert [note.partition(",")[0] for note in notes] == ["CPUs 4-15 are left out: they are isolated"]
    hypervisor = sample_of(host, start_sampler, busy, no_node=True)[0].machine
    assert (hypervisor.cpu_capacity, hypervisor.cpu_used) == (16, 5)


def test_cpus_that_proc_stat_does_not_list_are_no_capacity(tmp_path, start_sampler):
    sample, notes = sample_of(Host(tmp_path, cpus=range(12), real_proc=False), start_sampler, [100] * 4)
    assert (sample.machine.cpu_capacity, sample.machine.cpu_used) == (4, 4)
    assert notes == ["CPUs 4-11 are left out: /proc/stat has no figures for them"]


def test_a_cpu_whose_times_stand_still_is_not_idle(tmp_path, start_sampler):
    sample, _ = sample_of(Host(tmp_path, cpus=range(4), real_proc=False), start_sampler, [100, 50, None, None])
    assert (sample.machine.cpu_capacity, sample.machine.cpu_used) == (4, 3)


@pytest.mark.parametrize(
    "pool", ["HugePages_Total: 16384\nHugepagesize: 2048 kB", f"HugePages_Total: 0\nHugetlb: {32 * 2**20} kB"]
)
def test_a_pool_of_hugepages_is_neither_capacity_nor_use(tmp_path, start_sampler, pool):
    host = Host(tmp_path, real_proc=False)
    write_meminfo(host, 30, pool)
    machine = start_sampler(host).sample().machine
    assert (machine.memory_capacity, machine.memory_used) == (32 * GIB, 2 * GIB)


@pytest.mark.parametrize(
    ("cache", "used"),
    [
        ({"size": 30 * GIB, "c_min": 2 * GIB, "memory_all_bytes": 64 * GIB}, 26),
        ({"size": GIB, "c_min": 2 * GIB}, 54),
        ({"size": 30 * GIB, "c_min": 2 * GIB, "memory_all_bytes": 256 * GIB}, 54),
        ({"size": 60 * GIB, "c_min": 2 * GIB}, 54),
    ],
    ids=["above its minimum", "below it", "the host's, seen from a container", "more than is used"],
)
def test_what_zfs_would_give_back_is_not_use(tmp_path, start_sampler, cache, used):
    host = Host(tmp_path, real_proc=False)
    write_meminfo(host, 10)
    host.write("proc/spl/kstat/zfs/arcstats", arcstats(**cache))
    machine = start_sampler(host).sample().machine
    assert (machine.memory_capacity, machine.memory_used) == (64 * GIB, used * GIB)


@given(st.integers(0, 2**50), st.integers(0, 2**50), st.binary())
def test_the_parsers_give_a_size_whatever_they_read(size, least, noise):
    assert parse_zfs_cache(arcstats(c_min=least, size=size).encode(), 2**50) == max(size - least, 0)
    assert parse_zfs_cache(b"\nsize 4 " + noise + b"\nc_min 4 1", 1) >= 0 <= parse_hugepages(b"Hugetlb:" + noise)
