import errno

import pytest

from elbowroom.agent.pmu.diagnosis import Rights, explain_failure
from tests.support.hosts import CLOCK, INTEL


@pytest.mark.parametrize(
    ("number", "rights", "cause", "remedy"),
    [
        (errno.EACCES, Rights(2, False, False, False), "lacks CAP_PERFMON", "CAP_PERFMON"),
        (errno.EACCES, Rights(3, True, False, True), "paranoid is 3", "CAP_SYS_ADMIN"),
        (errno.EACCES, Rights(4, False, False, False), "paranoid is 4", "sysctl to 2"),
        (errno.EACCES, Rights(2, True, True, False, True), "user namespace", "host's user namespace"),
        (errno.EACCES, Rights(2, True, False, False), "older than 5.8", "CAP_SYS_ADMIN"),
        (errno.EACCES, Rights(2, True, True, False), "security module", "SELinux"),
        (errno.EPERM, Rights(-1, False, False, True), "seccomp", "profile"),
        (errno.EPERM, Rights(2, True, False, True), "seccomp", "agent.capabilities={PERFMON,SYS_ADMIN}"),
        (errno.EPERM, Rights(2, False, True, True), "seccomp", "CRI-O"),
        (errno.EPERM, Rights(-1, True, True, False), "seccomp", "allow that call"),
        (errno.EMFILE, Rights(4, False, False, True), "file descriptors", "limit on open files"),
        (errno.ENOENT, Rights(4, False, False, True), "does not offer", "virtual PMU"),
    ],
)
def test_each_refusal_has_its_own_cause_and_remedy(number, rights, cause, remedy):
    diagnosis = explain_failure(OSError(number, "refused"), "cycles", rights)
    assert (cause in diagnosis.cause, remedy in diagnosis.remedy) == (True, True), diagnosis
    assert errno.errorcode[number] in diagnosis.cause


@pytest.mark.parametrize(
    ("guest", "pmus", "quantity", "words"),
    [
        (True, [], "cycles", "no PMU: the hypervisor"),
        (False, [], "cycles", "no PMU: the kernel"),
        (True, ["cpu"], "memory_write", "--no-node"),
        (False, ["cpu"], "memory_write", "modprobe intel_uncore"),
        (False, ["cpu", "uncore_type_6_0"], "memory_write", "--events"),
    ],
)
def test_a_missing_pmu_is_traced_to_its_cause(host, scripted, guest, pmus, quantity, words):
    host.write("proc/cpuinfo", INTEL.replace("fpu", "fpu hypervisor" if guest else "fpu"))
    for name in pmus:
        host.add_core_pmu(l3_misses=CLOCK, name=name)
    capability = scripted(host.root).capabilities()[quantity]
    assert capability.state == "unavailable"
    assert words in f"{capability.cause} {capability.remedy}"


def test_a_root_without_sysfs_is_not_blamed_on_the_hardware(host, scripted):
    host.remove("sys/bus")
    assert "mount the host's" in scripted(host.root).capabilities()["cycles"].remedy
