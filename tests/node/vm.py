"""An emulated machine with a real Linux kernel and cgroup v2 alone. It needs no KVM.

The guest sees this checkout read-only as /source. Its network leads to one port on this machine's loopback, and
nowhere else.
"""

import base64
import json
import os
import re
import select
import shlex
import subprocess
import time
from typing import NamedTuple

from tests.node.vm_image import image
from tests.support.tools import ROOT, tool

UUID = "5c0ffee5-7e57-4a11-9b0b-0123456789ab"
ELBOWROOM = "python3 -m elbowroom.cli"
BACKEND = "10.0.2.100:9740"  # within QEMU's own network
_COMMAND_SECONDS = 200


class Hardware(NamedTuple):
    architecture: str
    machine: str
    console: str
    options: str


TWO_SOCKETS = Hardware(
    "amd64",
    "x86_64",
    "ttyS0",
    "-cpu Nehalem -smp 4,sockets=2,cores=2 -m 2G"
    " -object memory-backend-ram,id=m0,size=1G -numa node,cpus=0-1,memdev=m0"
    " -object memory-backend-ram,id=m1,size=1G -numa node,cpus=2-3,memdev=m1",
)
# With -icount the emulated PMU counts instructions exactly, and each takes one cycle and one nanosecond.
ARM = Hardware("arm64", "aarch64", "ttyAMA0", "-machine virt -cpu cortex-a72 -smp 1 -m 1G -icount shift=0")


class VirtualMachine:
    """`with VirtualMachine(TWO_SOCKETS, folder, backend.address) as vm: vm.run("uname -r")`"""

    def __init__(self, hardware, folder, backend_address, kernel_arguments=""):
        qemu, files = tool(f"qemu-system-{hardware.machine}"), image(hardware.architecture, hardware.machine)
        relay = f"{tool('busybox')} nc {backend_address.replace(':', ' ')}"
        self._command = [qemu, "-accel", "tcg", *hardware.options.split(), "-uuid", UUID]
        self._command += ["-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]
        self._command += ["-kernel", files / "kernel", "-initrd", files / "initrd"]
        self._command += ["-append", f"console={hardware.console} loglevel=1 panic=-1 {kernel_arguments}"]
        for name in ("vda", "vdb"):  # empty disks
            with open(folder / name, "wb") as disk:
                disk.truncate(2**29)
            self._command += ["-drive", f"file={folder / name},format=raw,if=virtio,cache=unsafe"]
        self._command += ["-netdev", f"user,id=net,restrict=on,guestfwd=tcp:{BACKEND}-cmd:{relay}"]
        self._command += ["-device", "virtio-net-pci,netdev=net,romfile="]
        for tag, path in {"root": files / "root", "source": ROOT}.items():
            self._command += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,readonly=on"]

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._qemu = subprocess.Popen(self._command, bufsize=0, **pipes)
        try:
            self._answer("booting")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.communicate()

    def run(self, script):
        """The output of a shell script, which must succeed."""
        self._qemu.stdin.write(base64.b64encode(script.encode()) + b"\n")
        output, ended = self._answer(script)
        assert ended == 0, f"{script} exited {ended}:\n{output}"
        return output

    def write(self, path, value):
        self.run(f"echo {shlex.quote(str(value))} > {path}")

    def doctor(self, arguments=""):
        return json.loads(self.run(f"{ELBOWROOM} doctor --json {arguments} 2>/run/doctor.log"))

    def start_agent(self, name, arguments=""):
        options = f"--node-name {name} --backend {BACKEND} --interval 1 --pod-interval 1 {arguments}"
        self.run(f"{ELBOWROOM} agent {options} >/run/agent.log 2>&1 & echo $! >/run/agent.pid")

    def _answer(self, what):
        deadline, output = time.monotonic() + _COMMAND_SECONDS, b""
        while not (end := re.search(rb"^== (\d+)\n", output, re.MULTILINE)):
            ready = select.select([self._qemu.stdout], [], [], max(deadline - time.monotonic(), 0))[0]
            more = os.read(self._qemu.stdout.fileno(), 65536) if ready else b""
            assert more, f"the machine did not finish {what}:\n{output.decode(errors='replace')[-4000:]}"
            output += more
        return output[: end.start()].decode(errors="replace").strip(), int(end[1])
