"""perf_event_open(2) through ctypes. Unlike python-perf, it can make groups and count a cgroup."""

import ctypes
import errno
import fcntl
import os
import struct
import sys

from elbowroom.agent.pmu.plan import Event

_NUMBERS = {
    "x86_64": 298,
    "aarch64": 241,
    "riscv64": 241,
    "loongarch64": 241,
    "ppc64le": 319,
    "ppc64": 319,
    "s390x": 331,
}
# struct perf_event_attr as far as config3. An older kernel accepts a longer one whose tail is zero.
_ATTR = struct.Struct("=IIQ16xQQ8xQQ56xQ")
_DISABLED = 1 if sys.byteorder == "little" else 1 << 63  # the first of its bit fields
_WITH_TIMES, _AS_GROUP = 3, 8
_PID_CGROUP, _CLOEXEC = 4, 8


def ioctl_number(number: int, reads: int = 0) -> int:
    """_IO('$', number), or _IOR with that many bytes. POWER lays the direction out differently."""
    none, read = (1 << 29, 2 << 29) if os.uname().machine.startswith("ppc") else (0, 2 << 30)
    return (read if reads else none) | reads << 16 | ord("$") << 8 | number


class SyscallBinding:
    name = "syscall"
    makes_groups = True

    def __init__(self, own_thread: bool = False) -> None:
        """With `own_thread`, a descriptor counts only the thread that opens it."""
        self._pid = 0 if own_thread else -1
        self._number = _NUMBERS.get(os.uname().machine)
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._enable = ioctl_number(0)

    def open(self, event: Event, cpu: int, leader: int | None = None, cgroup: int | None = None) -> int:
        """A group's leader waits for `start`. No exclude bit is set, because uncore PMUs refuse them all."""
        if self._number is None:
            raise OSError(errno.ENOSYS, f"perf_event_open is not known on {os.uname().machine}")
        config, config1, config2, config3 = event.configs
        flags = _DISABLED if leader is None else 0
        attr = _ATTR.pack(event.type, _ATTR.size, config, _WITH_TIMES | _AS_GROUP, flags, config1, config2, config3)
        pid, how = (self._pid, _CLOEXEC) if cgroup is None else (cgroup, _CLOEXEC | _PID_CGROUP)
        arguments = map(ctypes.c_long, (pid, cpu, -1 if leader is None else leader, how))
        fd: int = self._libc.syscall(ctypes.c_long(self._number), ctypes.create_string_buffer(attr), *arguments)
        if fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return fd

    def start(self, leader: int) -> None:
        fcntl.ioctl(leader, self._enable, 0)
