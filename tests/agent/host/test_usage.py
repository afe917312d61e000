import errno
import os

import pytest

from elbowroom.agent.host.files import KernelFile
from elbowroom.agent.host.pressure import RESOURCES, Pressure
from tests.support.hosts import Host

GIB = 2**30


def write_stat(host, **lines):
    host.write("proc/stat", "\n".join(f"{name} {times}" for name, times in {"cpu": "0 " * 10, **lines}.items()))


def ticks(busy, idle, steal=0):
    return f"{busy} 0 0 {idle} 0 0 0 {steal} 0 0"


def test_a_dip_is_clamped_and_a_restart_is_a_new_baseline(tmp_path, start_sampler):
    host = Host(tmp_path, cpus=[0], real_proc=False)
    write_stat(host, cpu0="1000 0 500 8000 300 0 0 50 0 0")
    sampler = start_sampler(host)
    write_stat(host, cpu0="1040 0 510 8050 299 0 0 50 0 0")
    assert sampler.sample().machine.cpu_used == pytest.approx(0.5)
    write_stat(host, cpu0="10 0 5 80 0 0 0 0 0 0")
    assert not sampler.sample().machine.HasField("cpu_used")
    write_stat(host, cpu0="30 0 5 160 0 0 0 0 20 0")  # guest time is inside user time
    assert sampler.sample().machine.cpu_used == pytest.approx(0.2)


def test_steal_is_apart_from_use_and_absent_when_impossible(tmp_path, start_sampler):
    host = Host(tmp_path, cpus=[0], real_proc=False)
    write_stat(host, cpu0=ticks(0, 0))
    sampler = start_sampler(host)
    write_stat(host, cpu0=ticks(50, 30, 20))
    machine = sampler.sample().machine
    assert (machine.cpu_used, machine.cpu_stolen) == pytest.approx((0.5, 0.2))
    write_stat(host, cpu0=ticks(100, 80, 1844674407370))
    machine = sampler.sample().machine
    assert machine.cpu_used == pytest.approx(0.5)
    assert not machine.HasField("cpu_stolen")


def test_use_goes_to_the_right_socket_while_cpus_come_and_go(tmp_path, start_sampler):
    host = Host(tmp_path, sockets=[[0, 1], [2, 4]], real_proc=False)
    host.set_online([0, 1, 4])
    write_stat(host, cpu0=ticks(0, 0), cpu1=ticks(0, 0), cpu4=ticks(0, 0))
    sampler = start_sampler(host)

    def sockets():
        return [(each.cpu_capacity, round(each.cpu_used, 6)) for each in sampler.sample().sockets]

    write_stat(host, cpu0=ticks(10, 90), cpu1=ticks(20, 80), cpu4=ticks(70, 30))
    assert sockets() == [(2, 0.3), (1, 0.7)]
    host.set_online([0, 2, 4])  # as many as before, and the newcomer has a long past
    write_stat(host, cpu0=ticks(20, 180), cpu2=ticks(90000, 0), cpu4=ticks(140, 60))
    assert sockets() == [(1, 0.1), (2, 0.7)]
    write_stat(host, cpu0=ticks(30, 270), cpu2=ticks(90100, 0), cpu4=ticks(210, 90))
    assert sockets() == [(1, 0.1), (2, 1.7)]
    assert sampler.source().topology.logical_cpus == 3


def test_only_the_cpus_that_the_root_lists_count(tmp_path, start_sampler):
    host = Host(tmp_path, cpus=[1], real_proc=False)
    write_stat(host, cpu0=ticks(0, 0), cpu1=ticks(0, 0))
    sampler = start_sampler(host)
    write_stat(host, cpu0=ticks(100, 0), cpu1=ticks(25, 75))
    machine = sampler.sample().machine
    assert (machine.cpu_capacity, machine.cpu_used) == (1, 0.25)


@pytest.mark.parametrize(("available", "used"), [(11, 5), (1, 15)], ids=["page cache", "shared memory"])
def test_only_what_can_be_reclaimed_is_left_out_of_memory(tmp_path, start_sampler, available, used):
    host = Host(tmp_path, real_proc=False)
    sizes = {"MemTotal": 16, "MemFree": 1, "Cached": 10, "MemAvailable": available}
    host.write("proc/meminfo", "\n".join(f"{name}: {size * 2**20} kB" for name, size in sizes.items()))
    machine = start_sampler(host).sample().machine
    assert (machine.memory_capacity, machine.memory_used) == (16 * GIB, used * GIB)


@pytest.mark.parametrize(("first_node", "expected"), [("0", [(8, 3), (8, 3)]), ("0-1", [(0, 0), (0, 0)])])
def test_a_socket_has_memory_figures_unless_a_numa_node_spans_two(tmp_path, start_sampler, first_node, expected):
    host = Host(tmp_path, sockets=[[0], [1]], real_proc=False)
    sizes = {"MemTotal": 8, "MemFree": 1, "Active(file)": 1, "Inactive(file)": 2, "SReclaimable": 1}
    for node, cpus in enumerate((first_node, "1", "")):
        host.write(f"sys/devices/system/node/node{node}/cpulist", cpus)
        lines = (f"Node {node} {name}: {size * 2**20} kB" for name, size in sizes.items())
        host.write(f"sys/devices/system/node/node{node}/meminfo", "\n".join(lines))
    sockets = start_sampler(host).sample().sockets
    assert [(each.memory_capacity / GIB, each.memory_used / GIB) for each in sockets] == expected


def test_a_missing_line_or_file_costs_no_other_pressure(tmp_path):
    host = Host(tmp_path, real_proc=False)
    pressure, values = Pressure.of_machine(host.root), {}
    for total in (500000, 900000):
        host.write("proc/pressure/cpu", f"some avg10=4.00 avg60=2.00 avg300=1.00 total={total}")
        host.write("proc/pressure/memory", f"some avg10=0.00 total={total * 2}\nfull avg10=0.00 total=7")
        pressure.read(values, 10.0)
    assert values == pytest.approx({"cpu_pressure": 0.04, "memory_pressure": 0.08})
    assert pressure.capability().state == "measured"


def test_pressure_that_is_switched_off_is_absent_and_names_the_boot_flag():
    class SwitchedOff(KernelFile):
        def read(self):
            self.errno = errno.EOPNOTSUPP

    pressure, values = Pressure({resource: SwitchedOff(os.devnull) for resource in RESOURCES}), {}
    pressure.read(values, 1.0)
    pressure.read(values, 1.0)
    assert values == {}
    assert (pressure.capability().state, "psi=1" in pressure.capability().remedy) == ("unavailable", True)
