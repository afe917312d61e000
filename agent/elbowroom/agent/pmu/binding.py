"""The two ways to open a counter. Both only open descriptors; group.py reads them."""

from typing import Protocol

from elbowroom.agent.pmu.plan import Event
from elbowroom.agent.pmu.python_perf import PythonPerfBinding, load_module
from elbowroom.agent.pmu.syscall import SyscallBinding
from elbowroom.v1.errors import ElbowroomError

BINDINGS = ("auto", "python-perf", "syscall")
# python-perf reads each descriptor on its own, interrupting its CPU. Past this many, groups are clearly cheaper.
_MOST_UNGROUPED = 32


class Binding(Protocol):
    name: str
    makes_groups: bool  # if so, every descriptor reads in the group format; if not, `leader` and `cgroup` are None

    def open(self, event: Event, cpu: int, leader: int | None = None, cgroup: int | None = None) -> int: ...

    def start(self, leader: int) -> None: ...


def choose_binding(choice: str, events: list[Event]) -> Binding:
    is_large = sum(len(event.cpus) for event in events if event.in_core) > _MOST_UNGROUPED
    needs_syscall = is_large or any(any(event.configs[1:]) for event in events)
    module = None if choice == "syscall" or (choice == "auto" and needs_syscall) else load_module()
    if module is not None:
        return PythonPerfBinding(module)
    if choice == "python-perf":
        raise ElbowroomError(
            "python-perf cannot be loaded; install linux-perf (Debian) or python3-perf (RHEL) for this Python's "
            "version, or use --perf-binding syscall"
        )
    return SyscallBinding()
