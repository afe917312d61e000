"""Host roots for `--root`: this machine's real /proc, with chosen CPUs online and stand-ins for hardware PMUs.

A stand-in names the kernel's software PMU, so discovery, encoding, the system call, scaling and summing are all real.
CLOCK counts 1e9 a second on each CPU (for a cgroup, each second that it runs), which makes a channel 64 GB/s.
"""

import os
import shutil
import uuid
from pathlib import Path

from elbowroom.agent.pmu.plan import Event
from elbowroom.agent.pmu.python_perf import load_module
from elbowroom.agent.pmu.syscall import SyscallBinding
from tests.support.processes import ELBOWROOM
from tests.support.tools import missing

CLOCK, NOTHING, REFUSED = "event=0x00", "event=0x09", "event=0xfe"  # cpu-clock, dummy, and one that gives ENOENT
CHANNEL_BYTES_PER_SECOND = 64e9
CPUS = sorted(os.sched_getaffinity(0))
INTEL = "processor : 0\nvendor_id : GenuineIntel\ncpu family : 6\nmodel : 85\nmodel name : Stand-in CPU\nflags : fpu\n"
_LINKED = ("stat", "meminfo", "pressure", "sys")


def need_perf_events():
    """Skips the test unless this process may count every task on a CPU."""
    try:
        os.close(SyscallBinding().open(Event("cycles", "software", "cpu-clock", 1, (0, 0, 0, 0), (), 1, True), CPUS[0]))
    except OSError as error:
        missing(f"perf_event_open gives {error.strerror}: run as root, or set kernel.perf_event_paranoid to 0")


def need_python_perf():
    if load_module() is None:
        missing("python-perf cannot be loaded: install Debian's linux-perf, and use the Python version it is built for")


class Host:
    """`Host(folder, cpus=[1])` is a one-socket machine with CPU 1 online, no PMU and no pods. Pass `.root` to --root.

    `sockets=[[0], [1]]` lays out several. With `real_proc=False`, the test writes proc/ itself.
    """

    def __init__(self, folder, cpus=None, sockets=None, system_uuid=None, real_proc=True):
        self.root = Path(folder)
        self.system_uuid = system_uuid or str(uuid.uuid4())
        self.sockets = [list(each) for each in sockets or [CPUS if cpus is None else cpus]]
        self.write("proc/cpuinfo", INTEL)
        for name in _LINKED if real_proc else ():
            (self.root / "proc" / name).symlink_to(f"/proc/{name}")
        self.write("sys/class/dmi/id/product_uuid", self.system_uuid)
        self.write("sys/bus/event_source/devices/software/type", 1)
        for package, members in enumerate(self.sockets):
            for cpu in members:
                folder = f"sys/devices/system/cpu/cpu{cpu}"
                self.write(f"{folder}/topology/physical_package_id", package)
                self.write(f"{folder}/topology/thread_siblings_list", cpu)
            for name, value in {"level": 3, "id": package, "size": "32768K", "shared_cpu_list": _list(members)}.items():
                for cpu in members:
                    self.write(f"sys/devices/system/cpu/cpu{cpu}/cache/index3/{name}", value)
        self.set_online(cpu for members in self.sockets for cpu in members)

    def write(self, relative, value):
        """Replaces a file in one step, so that a running agent never reads half of it."""
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.root / ".draft"
        draft.write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
        draft.replace(path)

    def remove(self, relative):
        path = self.root / relative
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()

    def set_online(self, cpus):
        self.write("sys/devices/system/cpu/online", _list(sorted(cpus)))

    def add_pmu(self, name, events, type=1, **files):
        """`files` are such as cpumask="0" or cpus="0-3"."""
        folder = f"sys/bus/event_source/devices/{name}"
        for file, value in {"type": type, "format/event": "config:0-7", **files}.items():
            self.write(f"{folder}/{file}", value)
        for event, terms in events.items():
            self.write(f"{folder}/events/{event}", terms)
        return self

    def add_core_pmu(self, instructions=CLOCK, cycles=CLOCK, l3_misses=None, name="cpu", **files):
        """An IPC of 1. With `l3_misses=CLOCK` and no memory controller, traffic is estimated at 64 GB/s a CPU."""
        events = {"instructions": instructions, "cpu-cycles": cycles, "cache-misses": l3_misses}
        return self.add_pmu(name, {event: terms for event, terms in events.items() if terms}, **files)

    def add_memory_channels(self, channels=1, read=CLOCK, write=CLOCK):
        """Each reads 64 GB/s and writes 64 GB/s on every socket."""
        events = {}
        for event, terms in {"cas_count_read": read, "cas_count_write": write}.items():
            if terms:
                events |= {event: terms, f"{event}.scale": "6.103515625e-5", f"{event}.unit": "MiB"}
        for channel in range(channels):
            self.add_pmu(f"uncore_imc_{channel}", events, cpumask=_list(members[0] for members in self.sockets))
        return self

    def agent_command(self, backend_address, *arguments, name="node-a", interval=0.25):
        """For `spawn`. The spool is in `.state_dir`, and later arguments override these."""
        options = [
            "--root",
            self.root,
            "--node-name",
            name,
            "--state-dir",
            self.state_dir,
            "--backend",
            backend_address,
        ]
        return [*ELBOWROOM, "agent", *options, "--interval", interval, "--pod-interval", interval, *arguments]

    @property
    def state_dir(self):
        return self.root / "var/lib/elbowroom"


def _list(cpus):
    return ",".join(map(str, cpus))
