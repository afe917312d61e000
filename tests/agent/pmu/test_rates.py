import errno

import pytest

from elbowroom.agent.pmu.group import Counts, rates_between
from tests.agent.pmu.scripted import SECOND
from tests.support.hosts import CLOCK, Host

MIB = 2**20


@pytest.fixture
def four_cpus(tmp_path):
    return Host(tmp_path, cpus=range(4))


@pytest.fixture
def two_sockets(tmp_path):
    return Host(tmp_path, sockets=[range(4), range(4, 8)])


def test_differences_are_scaled_and_a_counter_that_did_not_run_is_absent(tmp_path, scripted):
    script = scripted(Host(tmp_path, cpus=[0]).add_core_pmu().root)
    steps = [(0, SECOND, 0), (1000, SECOND, SECOND // 2), (100, SECOND, SECOND), (0, SECOND, 0)]
    machines = [script.read(lambda *_, step=step: step).machine for step in steps]
    assert [each.get("cycles_per_second") for each in machines] == [None, 2000, 100, None]
    assert [each["counter_coverage"] for each in machines] == [0, 0.5, 1, 0]


def test_each_descriptor_is_scaled_by_its_own_times(four_cpus, scripted):
    script = scripted(four_cpus.add_core_pmu().root)
    machine = script.read(lambda pmu, event, cpu: (100, SECOND, SECOND // 10) if cpu == 0 else 100).machine
    assert (machine["cycles_per_second"], machine["counter_coverage"]) == pytest.approx((1300, 0.775))


def test_a_counter_that_fell_is_not_taken_to_have_wrapped():
    assert rates_between(Counts(0, 0, [900, 900]), Counts(SECOND, SECOND, [5, 905])).per_second == [None, 5]


def test_a_cgroup_is_scaled_to_the_interval_and_may_be_idle():
    assert rates_between(Counts(0, 0, [0]), Counts(SECOND, SECOND // 2, [100]), elapsed=10) == ([20], 0.5)
    assert rates_between(Counts(0, 0, [0]), Counts(0, 0, [0]), elapsed=10) == ([0], 1)


def hybrid(host):
    return (
        host.add_core_pmu(name="cpu_core", type=4, cpus="0-1").add_core_pmu(name="cpu_atom", type=10, cpus="2-3").root
    )


def hybrid_gain(pmu, event, cpu):
    return {"cpu_core": (2e9, 1e9), "cpu_atom": (0.25e9, 0.5e9)}[pmu][event == "cpu-cycles"]


def test_ipc_is_the_ratio_of_the_sums_over_both_kinds_of_core(four_cpus, scripted):
    machine = scripted(hybrid(four_cpus)).read(hybrid_gain).machine
    assert (machine["ipc"], machine["counter_coverage"]) == (1.5, 1)


def test_cores_that_cannot_be_opened_are_not_taken_for_idle(four_cpus, scripted):
    script = scripted(hybrid(four_cpus), refuse=lambda event, cpu: event.pmu == "cpu_atom" and errno.ENOENT)
    machine = script.read(hybrid_gain).machine
    assert (machine["cycles_per_second"], machine["counter_coverage"]) == (4e9, 0.5)
    assert "only in part" in script.capabilities()["cycles"].cause


@pytest.mark.parametrize("instructions", [3e9, 0])
def test_without_cycles_there_is_no_ipc(four_cpus, scripted, instructions):
    script = scripted(four_cpus.add_core_pmu().root)
    machine = script.read(lambda pmu, event, cpu: instructions if event == "instructions" else 0).machine
    assert not {"ipc", "cycles_per_second"} & set(machine)
    assert "counts nothing" in script.capabilities()["cycles"].cause
    assert script.read(lambda *_: 5).machine["ipc"] == 1
    assert script.capabilities()["cycles"].state == "measured"


@pytest.mark.parametrize("fault", [None, (0, 0, 0), 1.8e19], ids=["read fails", "clock stops", "impossible"])
def test_one_bad_cpu_lowers_the_coverage_and_not_the_rate(four_cpus, scripted, fault):
    script = scripted(four_cpus.add_core_pmu().root)
    machine = script.read(lambda pmu, event, cpu: fault if cpu == 1 else 1e9).machine
    assert (machine["cycles_per_second"], machine["counter_coverage"]) == (4e9, 0.75)
    assert script.read(lambda *_: 1e9).machine["counter_coverage"] == 1  # what had stopped was opened anew


def test_channels_are_opened_once_a_socket_and_free_running_ones_are_not_added(two_sockets, scripted):
    two_sockets.add_memory_channels(2, write=None)
    two_sockets.add_pmu("uncore_imc_free_running_0", {"read": CLOCK, "data_read": CLOCK}, cpumask="0,4")
    script = scripted(two_sockets.root)
    readings = script.read(lambda *_: 16_384_000)
    assert len(script.pipes) == 4
    assert readings.machine == {
        "memory_read_bytes_per_second": 4000 * MIB,
        "memory_traffic_source": "measured",
        "counter_coverage": 1,
    }
    assert [socket["memory_read_bytes_per_second"] for socket in readings.sockets] == [2000 * MIB] * 2


@pytest.mark.parametrize("fault", [1.8e19, 2e11, (0, SECOND, 0)], ids=["garbage", "over 10 TB/s", "never ran"])
def test_one_bad_channel_leaves_its_socket_and_the_machine_without_traffic(two_sockets, scripted, fault):
    script = scripted(two_sockets.add_memory_channels(2).root)
    readings = script.read(lambda pmu, event, cpu: fault if (pmu, cpu) == ("uncore_imc_1", 4) else 1000)
    totals = [each.get("memory_bytes_per_second") for each in (readings.machine, *readings.sockets)]
    assert totals == [None, 4 * 64000, None]


def test_an_empty_channel_reads_zero_and_is_no_fault(four_cpus, scripted):
    script = scripted(four_cpus.add_memory_channels(3).root)
    machine = script.read(lambda pmu, event, cpu: 0 if pmu == "uncore_imc_2" else 1000).machine
    assert (machine["memory_bytes_per_second"], machine["counter_coverage"]) == (4 * 64000, 1)


def write_resctrl(host, count, last="{}"):
    for group, l3, factor in (("", 0, 1), ("batch/", 0, 2), ("", 1, 4), ("batch/mon_groups/a/", 0, 2)):
        text = (last if l3 else "{}").format(count * factor)
        host.write(f"sys/fs/resctrl/{group}mon_data/mon_L3_0{l3}/mbm_total_bytes", text)
    host.write("sys/fs/resctrl/mon_data/mon_L3_00/mon_sub_L3_00/mbm_total_bytes", count)


def test_traffic_comes_from_the_best_source_that_opens(two_sockets, scripted):
    def traffic(refused):
        write_resctrl(two_sockets, 0) if has_resctrl else None
        script = scripted(two_sockets.root, refuse=lambda event, cpu: event.name in refused and errno.ENOENT)
        write_resctrl(two_sockets, 1000) if has_resctrl else None
        machine = script.read(lambda *_: 1).machine
        assert machine["ipc"] == 1
        assert script.capabilities()["memory_total"].state == machine.get("memory_traffic_source", "unavailable")
        return machine.get("memory_bytes_per_second"), machine.get("memory_traffic_source")

    two_sockets.add_core_pmu(l3_misses=CLOCK).add_memory_channels()
    controller, has_resctrl = {"cas_count_read", "cas_count_write"}, False
    assert traffic(controller | {"cache-misses"}) == (None, None)
    assert traffic(controller) == (8 * 64, "estimated")
    has_resctrl = True
    assert traffic(controller) == (7000, "measured")
    assert traffic(set()) == (4 * 64, "measured")


def test_resctrl_is_split_by_socket_and_may_be_unavailable(two_sockets, scripted):
    write_resctrl(two_sockets, 0)
    script, seen = scripted(two_sockets.root), []
    for count, last in ((1000, "{}"), (2000, "Unavailable"), (3000, "{}"), (4000, "{}"), (10, "{}")):
        write_resctrl(two_sockets, count, last)
        readings = script.read(lambda *_: 0)
        seen.append([each.get("memory_bytes_per_second") for each in (readings.machine, *readings.sockets)])
    assert seen == [[7000, 3000, 4000], [None, 3000, None], [None, 3000, None], [7000, 3000, 4000], [None] * 3]


def test_an_estimate_shares_its_descriptors_with_l3_misses(four_cpus, scripted):
    script = scripted(four_cpus.add_core_pmu(l3_misses=CLOCK).root)
    machine = script.read(lambda *_: 10).machine
    assert (machine["l3_misses_per_second"], machine["memory_read_bytes_per_second"]) == (40, 40 * 64)
    assert (len(script.pipes), "memory_write_bytes_per_second" in machine) == (12, False)


def test_a_module_that_is_loaded_later_is_picked_up(four_cpus, scripted):
    script = scripted(four_cpus.add_core_pmu(l3_misses=CLOCK).root)
    four_cpus.add_memory_channels()
    sources = [script.read(lambda *_: 10).machine["memory_traffic_source"] for _ in range(61)]
    assert (sources[0], sources[-1]) == ("estimated", "measured")


def test_512_cpus_are_counted_and_a_low_limit_is_met_before_anything_is_opened(tmp_path, scripted):
    host = Host(tmp_path, sockets=[range(256), range(256, 512)]).add_core_pmu(l3_misses=CLOCK).add_memory_channels(12)
    machine = scripted(host.root).read(lambda *_: 1e6).machine
    assert (machine["l3_misses_per_second"], machine["counter_coverage"]) == (512e6, 1)
    script = scripted(host.root, limit=1300)
    assert len(script.pipes) == 2 * 512 + 48
    assert {"ipc", "memory_bytes_per_second"} < set(script.read(lambda *_: 1e6).machine)
    assert script.capabilities()["l3_misses"].cause == "EMFILE: 1712 file descriptors are needed, and the limit is 1300"
