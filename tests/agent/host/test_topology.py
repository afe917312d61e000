import pytest

from elbowroom.agent.host.cpuinfo import parse_cpuinfo
from elbowroom.agent.host.files import format_cpus
from elbowroom.agent.host.topology import NumaNode, read_topology
from elbowroom.agent.sampler import HostOptions
from elbowroom.cli.doctor import examine
from tests.agent.captures import expectations
from tests.support.hosts import Host

CPU = "sys/devices/system/cpu"
KINDS = {
    "intel-hybrid-4p8e": {"performance": 8, "efficiency": 8},
    "arm-nvidia-gb10": {"Arm Cortex-X925": 10, "Arm Cortex-A725": 10},
    "intel-icelake-6330-2s": {},
}


@pytest.mark.parametrize(("name", "expected"), expectations("machines", "machines"))
def test_a_real_machine_is_counted_as_hwloc_counts_it(unpack, name, expected):
    root = unpack("machines", name)
    report = examine(HostOptions("node-a", root), seconds=0)
    topology, reading = report["topology"], report["reading"]
    names = {"l3_bytes": "l3_bytes_total", "memory_bytes": "mem_total_bytes"}
    counted = ("logical_cpus", "cores", "sockets", "numa_nodes", "l3_instances", *names)
    assert {key: topology[key] for key in counted} == {key: expected[names.get(key, key)] for key in counted}
    assert format_cpus(read_topology(root).cpus) == expected["online_cpulist"]
    assert topology["core_types"] == KINDS.get(name, topology["core_types"])
    assert topology["cpu_model"] or "proc/cpuinfo" in expected["absent_from_capture"]
    # A capture has no /proc/stat and no PMU, and nothing of this machine's may show through.
    assert (reading["cpu_capacity"], reading["cpu_used"], reading["ipc"]) == (expected["logical_cpus"], None, None)
    assert [socket["socket"] for socket in reading["sockets"]] == list(range(expected["sockets"]))


def bare(tmp_path, files):
    host = Host(tmp_path, real_proc=False)
    host.remove("sys/devices")
    for path, value in files.items():
        host.write(path, value)
    return read_topology(host.root)


def ids(**values):
    return {f"{CPU}/cpu{cpu}/topology/{name}": each for name, row in values.items() for cpu, each in enumerate(row)}


@pytest.mark.parametrize("lists_them", [True, False])
def test_offline_cpus_do_not_count(tmp_path, lists_them):
    files = {f"{CPU}/possible": "0-7", f"{CPU}/cpu2/online": 0, f"{CPU}/cpu3/online": 0}
    for core, cpu in enumerate((0, 1, 4)):
        files |= {f"{CPU}/cpu{cpu}/topology/physical_package_id": 0, f"{CPU}/cpu{cpu}/topology/core_id": core}
    topology = bare(tmp_path, files | ({f"{CPU}/online": "0-1,4"} if lists_them else {}))
    assert (topology.cpus, topology.cores, topology.sockets, topology.numa_nodes) == ((0, 1, 4), 3, ((0, 1, 4),), ())


@pytest.mark.parametrize(
    ("variant", "sockets"),
    [
        ({"physical_package_id": [0, 0, 1, 1]}, ((0, 1), (2, 3))),
        ({"physical_package_id": [8442, 36, 8442, 36]}, ((0, 2), (1, 3))),
        ({"physical_package_id": [0] * 4, "die_id": [0, 0, 1, 1]}, ((0, 1, 2, 3),)),
        ({"physical_package_id": [-1] * 4}, ((0, 1, 2, 3),)),
    ],
)
def test_core_ids_may_repeat_and_package_ids_may_be_anything(tmp_path, variant, sockets):
    topology = bare(tmp_path, ids(core_id=[0, 1, 0, 1], thread_siblings_list=range(4), **variant))
    assert (topology.cores, topology.threads_per_core, topology.sockets) == (4, 1, sockets)


def test_numa_nodes_are_the_online_ones_and_may_hold_only_memory(tmp_path):
    node = "sys/devices/system/node"
    files = {f"{node}/possible": "0-3", f"{node}/online": "0,2", f"{node}/node0/cpulist": "0-3"}
    files |= {f"{node}/node{n}/meminfo": f"Node {n} MemTotal:  8388608 kB" for n in (0, 2)}
    topology = bare(tmp_path, files | {f"{node}/node2/cpulist": ""} | ids(physical_package_id=[0] * 4))
    assert topology.numa_nodes == (NumaNode(0, (0, 1, 2, 3), 8 * 2**30), NumaNode(2, (), 8 * 2**30))


def test_what_the_host_does_not_say_is_absent(tmp_path):
    topology = bare(tmp_path, {f"{CPU}/online": "0-3"} | ids(physical_package_id=[0, 0]))
    assert (topology.cores, topology.sockets, topology.l3_bytes, topology.memory_bytes) == (None, (), None, None)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("processor\t: 0\nmodel name\t: Xeon(R) CPU     X7550  @ 2.00GHz", "Xeon(R) CPU X7550 @ 2.00GHz"),
        ("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c", "Arm Neoverse N1"),
        ("processor\t: 0\ncpu\t\t: POWER9, altivec supported\nmodel\t: 8335-GTW", "POWER9"),
        ("processor 0: version = 00,  identification = 000000,  machine = 2964", "IBM Z 2964"),
    ],
)
def test_the_model_is_found_on_each_architecture(text, name):
    assert parse_cpuinfo(text).name == name
