"""Cycles and instructions through the kernel's real PMUv3 driver, on an emulated Arm machine."""

import pytest

from tests.node.vm import ARM
from tests.node.vm_node import SPIN, vm_node

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with vm_node(ARM, tmp_path_factory.mktemp("vm")) as node:
        yield node


def test_verify_accepts_the_pmus_instructions_and_cycles(node):
    report = node.vm.doctor("--verify")
    assert {(each["pmu"], each["config"]) for each in report["events"]} == {("armv8_pmuv3", 0x8), ("armv8_pmuv3", 0x11)}
    checks = report["verification"]["sockets"][0]["checks"]
    ratios = {check["quantity"]: check["ratio"] for check in checks if check["verdict"] == "agrees"}
    assert ratios == pytest.approx({"instructions": 1, "cycles": 1, "page_faults": 1}, abs=0.05)


def test_the_agent_reports_them_for_the_machine_and_for_a_pod(node):
    node.start_agent("--pod-counters")
    uid = node.add_pod(SPIN, limits={"cpu.max": "50000 100000"})
    node.until(lambda _: node.pod(uid).instructions_per_second == pytest.approx(0.5e9, rel=0.1), "half a CPU's work")
    assert node.pod(uid).ipc == pytest.approx(1, rel=0.02)
    assert 0.4e9 < node.status().reading.instructions_per_second < 1e9
