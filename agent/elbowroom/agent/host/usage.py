"""CPU and memory use, for the machine and for each socket."""

import os
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from elbowroom.agent.host.files import KernelFile, number_after, read_text
from elbowroom.agent.host.topology import NODE_FOLDER, Topology
from elbowroom.agent.readings import Readings, Values

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, ArithmeticError)  # psutil, on a missing or odd file
_TICK = 1 / os.sysconf("SC_CLK_TCK")


class CpuShares(NamedTuple):
    used: float
    stolen: float | None


def cpu_shares(before: Any, after: Any, elapsed: float) -> CpuShares | None:
    """One CPU's use between two of psutil's times. Guest time is already part of user time."""
    busy = (
        (after.user + after.nice + after.system + after.irq + after.softirq)
        - (before.user + before.nice + before.system + before.irq + before.softirq)
    )  # fmt: skip
    if not busy > -_TICK / 2:  # these never fall, unless the counters began again
        return None
    # Idle, iowait and steal do dip now and then, and some hypervisors report more steal than there was time.
    idle = max(after.idle - before.idle, 0.0) + max(after.iowait - before.iowait, 0.0)
    steal = max(after.steal - before.steal, 0.0)
    wild = steal > 2 * elapsed + 1
    busy = max(busy, 0.0)
    total = busy + idle + (0.0 if wild else steal)
    return CpuShares(busy / total, None if wild else steal / total) if _TICK / 2 < total < 1e15 else None


class Usage:
    def __init__(self, root: Path, topology: Topology) -> None:
        self._root = root
        self._times: dict[int, Any] = {}
        self._node_files: list[list[KernelFile]] = []
        self.reshape(topology)

    def reshape(self, topology: Topology) -> None:
        self.close()
        self._topology = topology
        self._listed: list[int] = []
        self._node_files = [
            [KernelFile(self._root / NODE_FOLDER / f"node{node}/meminfo") for node in nodes]
            for nodes in _nodes_by_socket(topology)
        ]

    def read(self, readings: Readings, elapsed: float) -> None:
        psutil.PROCFS_PATH = f"{self._root}/proc"  # psutil takes its root no other way
        try:
            before, self._times = self._times, self._cpu_times()
            memory = self._memory()
        finally:
            psutil.PROCFS_PATH = "/proc"
        shares = {
            cpu: cpu_shares(before[cpu], self._times[cpu], elapsed)
            for cpu in self._topology.cpus
            if cpu in before and cpu in self._times
        }
        _add_cpus(readings.machine, self._topology.cpus, shares)
        readings.machine.update(memory)
        for values, cpus in zip(readings.sockets, self._topology.sockets, strict=True):
            _add_cpus(values, cpus, shares)
        if len(readings.sockets) == 1:
            readings.sockets[0].update(memory)
        for values, files in zip(readings.sockets, self._node_files, strict=False):
            nodes = [node for file in files if (node := parse_node_memory(file.read()))]
            if nodes and len(nodes) == len(files):
                values["memory_capacity"], values["memory_used"] = map(sum, zip(*nodes, strict=True))

    def close(self) -> None:
        for files in self._node_files:
            for file in files:
                file.close()

    def _cpu_times(self) -> dict[int, Any]:
        try:
            times = psutil.cpu_times(percpu=True)
        except _UNREADABLE:
            return {}
        if len(times) != len(self._listed):
            # psutil drops the CPUs' numbers, and with one offline a place in the list is not a number.
            stat = read_text(self._root / "proc/stat") or ""
            self._listed = [int(cpu) for cpu in re.findall(r"^cpu([0-9]{1,5}) ", stat, re.MULTILINE)]
        return dict(zip(self._listed, times, strict=True)) if len(times) == len(self._listed) else {}

    def _memory(self) -> Values:
        try:
            with warnings.catch_warnings(action="ignore"):  # about fields that are not used here
                memory = psutil.virtual_memory()
        except _UNREADABLE:
            return {"memory_capacity": self._topology.memory_bytes} if self._topology.memory_bytes else {}
        if not 0 <= memory.available <= memory.total < 2**53 or not memory.total:
            return {}
        return {"memory_capacity": memory.total, "memory_used": memory.total - memory.available}


def _add_cpus(values: Values, cpus: tuple[int, ...], shares: dict[int, CpuShares | None]) -> None:
    if cpus:
        values["cpu_capacity"] = len(cpus)
    if known := [share for cpu in cpus if (share := shares.get(cpu))]:
        values["cpu_used"] = sum([share.used for share in known])
        stolen = [share.stolen for share in known if share.stolen is not None]
        if len(stolen) == len(known):
            values["cpu_stolen"] = sum(stolen)


def _nodes_by_socket(topology: Topology) -> list[list[int]]:
    """Nothing unless there are several sockets and no NUMA node spans two, as one does in many a VM."""
    socket_of = topology.socket_by_cpu()
    nodes: list[list[int]] = [[] for _ in topology.sockets]
    for node in topology.numa_nodes:
        sockets = {socket_of[cpu] for cpu in node.cpus if cpu in socket_of}
        if len(sockets) > 1:
            return []
        for socket in sockets:
            nodes[socket].append(node.id)
    return nodes if len(nodes) > 1 else []


def parse_node_memory(data: bytes | None) -> tuple[int, int] | None:
    """A NUMA node's capacity and use, from lines such as "Node 0 MemTotal:  8388608 kB". It has no MemAvailable."""
    keys = (b"MemTotal:", b"MemFree:", b"Active(file):", b"Inactive(file):", b"SReclaimable:")
    numbers = [number for key in keys if (number := number_after(data, key)) is not None]
    if len(numbers) < len(keys):
        return None
    return numbers[0] * 1024, max(numbers[0] - sum(numbers[1:]), 0) * 1024
