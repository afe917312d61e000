"""A real kernel that was booted with isolcpus."""

import pytest

from tests.node.vm import TWO_SOCKETS
from tests.node.vm_node import SPIN, vm_node


@pytest.mark.timeout(900)
def test_a_node_whose_other_cpus_are_isolated_is_full_with_one(tmp_path):
    with vm_node(TWO_SOCKETS, tmp_path, "isolcpus=1-3") as node:
        node.start_agent()
        assert "CPUs 1-3 are left out: they are isolated" in node.vm.run("cat /run/agent.log")
        node.add_pod(f"({SPIN}) & {SPIN}")  # two threads, which the kernel keeps on one CPU
        status = node.until(lambda status: status.reading.cpu_used > 0.99, "the CPU to fill")
        assert (status.reading.cpu_capacity, status.reading.cpu_used, status.topology.logical_cpus) == (1, 1, 4)
        node.until(lambda _: node.offer().cpu_millicores == 0, "no CPU on offer")
