import os
from pathlib import Path

import pytest

from tests.support.tools import missing

_SETTINGS = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname")
_SETTINGS += ("kernel/keys/root_maxkeys", "kernel/keys/root_maxbytes", "net/ipv4/ip_forward")
_FOLDERS = ("/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers", "/var/lib/cni", "/var/lib/elbowroom")
_FOLDERS += (
    "/etc/cni",
    "/opt/containerd",
    "/run/containerd",
    "/run/containers",
    "/var/log/pods",
    "/sys/class/net/cni0",
)


def _machine():
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    cgroups = [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if "/elbowroom-sandbox-" in folder]
    return {
        "settings": {name: Path("/proc/sys", name).read_text() for name in _SETTINGS},
        "folders": [folder for folder in _FOLDERS if os.path.exists(folder)],
        "mounts": [line for line in mounts if line.startswith("overlay ") or "/kubelet/" in line],
        "cgroups": set(cgroups),  # a cgroup with a process in it cannot be removed, so this covers processes too
    }


@pytest.fixture(scope="module")
def machine_is_left_as_it_was():
    if os.geteuid() != 0:
        missing("the sandbox needs root")
    if not Path("/sys/fs/cgroup/memory").is_dir():
        missing("the sandbox needs a host with cgroup v1, or v1 beside v2")
    before = _machine()
    yield
    assert _machine() == before


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The sandboxes take turns, and so do the virtual machines, but the two kinds can run side by side."""
    for item in items:
        is_sandboxed = "machine_is_left_as_it_was" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("sandbox" if is_sandboxed else "vm"))
