"""A counter that sticks is never a measured zero."""

import errno

import pytest

from elbowroom.agent.pmu.binding import choose_binding
from tests.agent.pmu.test_rates import write_resctrl
from tests.support.hosts import CLOCK, Host, need_python_perf


@pytest.fixture
def machine(tmp_path):
    return Host(tmp_path, sockets=[[0, 1], [2, 3]]).add_core_pmu(l3_misses=CLOCK)


def test_a_memory_controller_is_opened_anew_before_it_can_saturate(machine, scripted):
    script, day = scripted(machine.add_memory_channels().root), 86400 * 10**9

    def ten_gigabytes_a_second(*key):
        return min(86400 * 10e9 / 64, 2**48 - script.totals[key][0]), day, day

    rates = [script.read(ten_gigabytes_a_second).machine["memory_read_bytes_per_second"] for _ in range(60)]
    assert rates == pytest.approx([20e9] * 60)


@pytest.mark.parametrize("channels", [{"uncore_imc_1"}, {"uncore_imc_0", "uncore_imc_1"}])
def test_a_channel_that_stops_leaves_its_socket_unmeasured_until_it_counts_again(machine, scripted, channels):
    script = scripted(machine.add_memory_channels(2).root)

    def traffic(stuck):
        readings = script.read(lambda pmu, event, cpu: 0 if pmu in stuck and cpu == 2 else 1e6)
        return [each.get("memory_bytes_per_second") for each in (readings.machine, *readings.sockets)]

    assert traffic(()) == [512e6, 256e6, 256e6]
    assert [traffic(channels) for _ in range(3)] == [[None, 256e6, None]] * 3
    assert script.counters.openings == 2  # once more, and not at every read
    capabilities = script.capabilities()
    assert "stands still" in capabilities["memory_read"].cause
    assert capabilities["memory_total"].state == "unavailable"
    assert traffic(()) == [512e6, 256e6, 256e6]
    assert script.capabilities()["memory_total"].state == "measured"


def test_a_socket_without_memory_has_no_traffic_and_is_no_fault(machine, scripted):
    script = scripted(machine.add_memory_channels().root)
    for _ in range(2):
        readings = script.read(lambda pmu, event, cpu: 0 if (pmu, cpu) == ("uncore_imc_0", 2) else 1e6)
    assert [each["memory_bytes_per_second"] for each in (readings.machine, *readings.sockets)] == [128e6, 128e6, 0]


def test_core_events_that_stop_are_absent_and_an_idle_cpu_may_have_no_misses(machine, scripted):
    script = scripted(machine.root)
    script.read(lambda *_: 1e6)
    one = script.read(lambda pmu, event, cpu: 0 if cpu == 3 else 1e6).machine
    assert (one["cycles_per_second"], one["l3_misses_per_second"], one["counter_coverage"]) == (4e6, 3e6, 0.75)
    assert [script.read(lambda *_: 0).machine for _ in range(2)] == [{"counter_coverage": 0}] * 2


def test_resctrl_that_stands_still_is_absent(machine, scripted):
    write_resctrl(machine, 1000)
    script = scripted(machine.root, refuse=lambda event, cpu: errno.ENOENT)
    assert script.counters.resctrl and script.read(lambda *_: 0).machine == {}


@pytest.mark.parametrize(("cpus", "binding"), [(4, "python-perf"), (256, "syscall")])
def test_the_default_binding_reads_groups_on_a_large_machine(tmp_path, scripted, cpus, binding):
    need_python_perf()
    script = scripted(Host(tmp_path, cpus=range(cpus)).add_core_pmu().root)
    assert choose_binding("auto", [event for event, _ in script.counters.events()]).name == binding
