"""The enforcer on Debian's kernel with cgroup v2."""

from types import SimpleNamespace

import pytest

from tests.enforcer.scenarios import Scenarios, hold, until
from tests.node.vm import BACKEND, ELBOWROOM, TWO_SOCKETS, VirtualMachine
from tests.support.forwarder import Forwarder
from tests.support.lending import EVICTABLE, MEMORY

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    machine = SimpleNamespace(is_v2=True, tops=["/sys/fs/cgroup"], scratch="/run", disk="/dev/vdb", port=None)
    machine.command = f"{ELBOWROOM} enforcer --backend {BACKEND}"
    with (
        Forwarder(lambda: machine.port) as way,
        VirtualMachine(TWO_SOCKETS, tmp_path_factory.mktemp("vm"), f"127.0.0.1:{way.port}") as vm,
    ):
        machine.run = vm.run
        yield machine


@pytest.fixture
def backend(machine, kube, start_backend):
    started = start_backend("--kubeconfig", kube.backend_kubeconfig)
    machine.port = int(started.address.rpartition(":")[2])
    return started


class TestOnCgroupV2(Scenarios):
    def test_when_the_whole_machine_runs_short_the_borrower_that_named_no_amount_goes(self, node):
        node.add_pod("bounded", requests={MEMORY: "500Mi"})
        node.add_pod("unbounded", labels=EVICTABLE)
        node.start_enforcer()
        until(lambda: node.limit("bounded") == 500, "the limit")
        node.start("bounded", hold(450))
        node.start("unbounded", f"for step in $(seq 40); do {hold(50)} & sleep 0.3; done")
        until(lambda: ("reclaim", "done", "default/unbounded") in node.actions(), "it to give way")
        assert node.anonymous("bounded") > 449 and "Out of memory" not in node.run("dmesg")
