"""Real descriptors, on the software PMU."""

import subprocess
import time
from pathlib import Path

import psutil
import pytest

from elbowroom.agent.descriptors import Budget
from elbowroom.agent.host.topology import read_topology
from elbowroom.agent.pmu.plan import Event
from elbowroom.agent.pmu.python_perf import PythonPerfBinding, load_module
from elbowroom.agent.pmu.sysfs import PMU_FOLDER
from elbowroom.agent.sampler import HostOptions, Sampler
from tests.support.cgroups import BUSY
from tests.support.hosts import CLOCK, CPUS, NOTHING, REFUSED, Host, need_perf_events, need_python_perf
from tests.support.tools import missing, tool

pytestmark = pytest.mark.alone


@pytest.fixture(autouse=True)
def _allowed():
    need_perf_events()


@pytest.fixture(params=["python-perf", "syscall"])
def binding(request):
    if request.param == "python-perf":
        need_python_perf()
    return request.param


def perf_descriptors():
    return [path for path in Path("/proc/self/fd").iterdir() if "perf_event" in str(path.resolve())]


def sample_after(sampler, seconds=0.2):
    time.sleep(seconds)  # the interval itself
    return sampler.sample()


def test_only_the_event_that_is_refused_or_silent_is_absent(host, start_sampler, binding):
    host.add_core_pmu(l3_misses=REFUSED).add_memory_channels(read=NOTHING, write=NOTHING)
    sampler = start_sampler(host, perf_binding=binding)
    machine = sample_after(sampler).machine
    assert (machine.ipc, machine.cycles_per_second) == pytest.approx((1, 1e9 * len(CPUS)), rel=0.1)
    assert not any(map(machine.HasField, ("l3_misses_per_second", "memory_bytes_per_second")))
    causes = {each.quantity: each.cause for each in sampler.source().capabilities}
    assert ("ENOENT" in causes["l3_misses"], "counts nothing" in causes["memory_read"]) == (True, True)


def test_the_system_call_reads_a_cpus_events_as_one_group(host, start_sampler):
    sampler = start_sampler(host.add_core_pmu(l3_misses=CLOCK), perf_binding="syscall")
    assert [len(group.events) for group in sampler.counters._groups] == [3] * len(CPUS)


def test_cpus_are_followed_offline_and_back_without_a_spike_or_a_leak(tmp_path, binding):
    if len(CPUS) < 2:
        missing("this needs two CPUs")
    before, host = len(perf_descriptors()), Host(tmp_path, cpus=CPUS[:2]).add_core_pmu()
    sampler = Sampler(HostOptions("node-a", host.root, perf_binding=binding))
    for online in (CPUS[1:2], CPUS[:2]):
        host.set_online(online)
        assert not sample_after(sampler, 0).machine.HasField("cycles_per_second")
        machine = sample_after(sampler).machine
        assert machine.cycles_per_second == pytest.approx(1e9 * len(online), rel=0.1)
        assert machine.cpu_used <= machine.cpu_capacity == sampler.source().topology.logical_cpus == len(online)
        assert len(perf_descriptors()) == before + 2 * len(online)
    sampler.close()
    assert len(perf_descriptors()) == before


def test_a_pmu_that_refuses_exclude_bits_opens(host, start_sampler, binding):
    real = Path("/", PMU_FOLDER, "msr")
    if not (real / "events/tsc").exists():
        host.add_pmu("msr", {"tsc": CLOCK})  # not on x86
    else:
        (host.root / PMU_FOLDER / "msr").symlink_to(real)
    host.write("events.toml", '[[source]]\nname = "a"\npmu = "msr"\nevents = [{ quantity = "cycles", event = "tsc" }]')
    sampler = start_sampler(host, events=host.root / "events.toml", perf_binding=binding)
    assert 0.5e9 < sample_after(sampler).machine.cycles_per_second / len(CPUS) < 7e9


def test_python_perf_finds_its_descriptor_when_another_thread_takes_the_next_number():
    need_python_perf()
    perf, taken = load_module(), []

    class Overtaken:
        cpu_map, thread_map = perf.cpu_map, perf.thread_map

        def evsel(self, **attributes):
            self.real = perf.evsel(**attributes)
            return self

        def open(self, **where):
            taken.append(Path("/dev/null").open())  # noqa: SIM115
            self.real.open(**where)

    before = set(perf_descriptors())
    fd = PythonPerfBinding(Overtaken()).open(Event("cycles", "cpu", "clock", 1, (0, 0, 0, 0), (), 1, True), CPUS[0])
    with taken[0], open(fd, "rb"):
        assert {int(path.name) for path in set(perf_descriptors()) - before} == {fd}


def test_a_tight_budget_is_never_overdrawn(host, start_sampler):
    host.add_core_pmu().add_memory_channels(500)
    before = psutil.Process().num_fds()
    sampler = start_sampler(host, Budget(1024))
    assert sample_after(sampler).machine.HasField("ipc")
    assert psutil.Process().num_fds() - before < 2 * len(CPUS) + 10


@pytest.mark.parametrize("pmu", ["hardware", "stand-in"])
def test_instructions_and_cycles_agree_with_perf_stat(tmp_path, spawn, pmu):
    """With the stand-in, the comparison itself stays tested on machines that have no PMU."""
    online, root, events = read_topology(Path("/")).cpus, Path("/"), ("instructions", "cycles")
    if pmu == "stand-in":
        root, events = Host(tmp_path, cpus=online).add_core_pmu().root, ("cpu-clock", "cpu-clock")
    sampler = Sampler(HostOptions("node-a", root))
    try:
        if not sample_after(sampler).machine.HasField("ipc") and pmu == "hardware":
            pytest.skip("this machine has no hardware PMU")
        for cpu in online if pmu == "hardware" else ():  # a steady load, since the two windows differ a little
            spawn("busy", ["taskset", "-c", cpu, *BUSY])
        sample_after(sampler)
        chosen = [word for event in (*set(events), "duration_time") for word in ("-e", event)]
        seconds = "3" if pmu == "hardware" else "1"
        command = [tool("perf"), "stat", "-x,", "-a", *chosen, "sleep", seconds]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        machine = sampler.sample().machine
    finally:
        sampler.close()
    rows = [line.split(",") for line in lines if line[:1].isdigit()]

    def rate(event):
        """On a hybrid CPU, perf prints a line for each kind of core."""
        counts = {row[2]: float(row[0]) * (1e6 if row[1] == "msec" else 1) for row in rows if event in row[2]}
        return sum(counts.values()) / (float(rows[-1][0]) / 1e9)

    assert (machine.instructions_per_second, machine.cycles_per_second) == pytest.approx([*map(rate, events)], rel=0.1)
