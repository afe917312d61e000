"""The kernel tree's own binding, which distributions ship as linux-perf or python3-perf. It is not on PyPI.

Version 6.1 does not tell which descriptor it opened. Its only way to ask, an evlist's get_pollfd, first maps a ring
buffer for each, which pins memory and keeps the event alive for good. So the descriptor is found by its number.
"""

import errno
import fcntl
import glob
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

from elbowroom.agent.pmu.plan import Event
from elbowroom.agent.pmu.syscall import ioctl_number

_SYSTEM_FOLDERS = ("/usr/lib/python3/dist-packages", "/usr/lib*/python{0}.{1}/site-packages")
_WITH_TIMES = 3


def load_module() -> Any:
    """The module `perf`, from this environment or the system's, or None. Only a build for this Python is loaded."""
    system = [path for pattern in _SYSTEM_FOLDERS for path in glob.glob(pattern.format(*sys.version_info))]
    for folder in [*sys.path, *system]:
        path = os.path.join(folder, "perf" + importlib.machinery.EXTENSION_SUFFIXES[0])
        spec = importlib.util.spec_from_file_location("perf", path) if os.path.exists(path) else None
        if spec is None or spec.loader is None:
            continue
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError:  # a library that it needs is missing
            continue
        if hasattr(module, "evsel"):
            return module
    return None


class PythonPerfBinding:
    name = "python-perf"
    makes_groups = False

    def __init__(self, module: Any) -> None:
        self._perf = module
        self._get_id = ioctl_number(7, reads=8)

    def open(self, event: Event, cpu: int, leader: int | None = None, cgroup: int | None = None) -> int:
        if any(event.configs[1:]):  # it has no keyword for them, and an unknown keyword crashes it
            raise OSError(errno.ENOTSUP, "python-perf cannot set config1 to config3")
        evsel = self._perf.evsel(type=event.type, config=event.configs[0], read_format=_WITH_TIMES, sample_freq=0)
        cpus, threads = self._perf.cpu_map(str(cpu)), self._perf.thread_map(-1)
        fd = os.open("/", os.O_PATH)  # the kernel hands out the lowest free number, so this one comes next
        os.close(fd)
        evsel.open(cpus=cpus, threads=threads)
        if not self._event_id(fd):  # one of gRPC's threads came between; ids rise, so ours has the highest
            fd = max(map(int, os.listdir("/proc/self/fd")), key=self._event_id)
        return fd  # an evsel leaves its descriptor open when it is freed

    def start(self, leader: int) -> None:
        """It counts from the moment that it is opened."""

    def _event_id(self, fd: int) -> int:
        try:
            return int.from_bytes(fcntl.ioctl(fd, self._get_id, bytes(8)), sys.byteorder)
        except OSError:
            return 0
