"""A made-up node's sample for any interval. Use is a sum of waves, so its mean over an interval is exact."""

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from elbowroom.backend import names
from elbowroom.backend.demo.cast import DAY, HOUR, MINUTE, Machine, Node, Pod
from elbowroom.backend.fleet.cluster import ClusterNode, ClusterPod
from elbowroom.backend.pod_readings import PodReading, PodReadings, PodTable
from elbowroom.backend.readings import Reading, Sample, completed
from elbowroom.backend.sources import Capability, Claim, Source, Topology
from elbowroom.v1.identity import derive_uuid

_GIB, _HERTZ, _CACHE_LINE, _READ_SHARE = 2**30, 2.8e9, 64, 0.7
# How far back, and the seconds between samples: about a hundred for each of the dashboard's ranges.
_HISTORY = ((30 * DAY, 6 * HOUR), (7 * DAY, 1.5 * HOUR), (DAY, 15 * MINUTE), (6 * HOUR, 300), (HOUR, 40), (900, 10))
_PODS_READ_FOR = 5 * MINUTE  # of the history
_RIPPLES = ((47, 0.015), (190, 0.025), (13 * MINUTE, 0.03), (2.3 * HOUR, 0.04), (5.5 * DAY, 0.06))
_BURSTS = ((75, 0.2), (200, 0.3), (9 * MINUTE, 0.3), (23 * MINUTE, 0.35))


class _Wave(NamedTuple):
    period: float
    amplitude: float
    phase: float

    def mean(self, end: float, duration: float) -> float:
        half = math.pi * duration / self.period
        return self.amplitude * math.sin(math.tau * end / self.period + self.phase - half) * math.sin(half) / half


class Simulation:
    """`start` is when the demo began. Every run shows the same, counted from there."""

    def __init__(self, node: Node, start: float) -> None:
        self.node, self._start = node, start
        self.source = Source(
            Claim(derive_uuid("simulated", node.name), node.name),
            _topology(node.machine),
            origin="simulated",
            identity_source="trace",
            capabilities=_capabilities(node.machine),
        )
        self._uids = [derive_uuid("simulated", node.name, pod.name) for pod in node.pods]
        self._waves = [_waves(pod, random.Random(uid)) for pod, uid in zip(node.pods, self._uids, strict=True)]

    def cluster_node(self) -> ClusterNode:
        bandwidth = self.node.machine.bandwidth
        return ClusterNode(
            self.node.name, annotations={names.BANDWIDTH_ANNOTATION: f"{bandwidth}G"} if bandwidth else {}
        )

    def cluster_pods(self) -> list[ClusterPod]:
        since = self._start - _HISTORY[0][0]
        return [
            ClusterPod(
                uid, "simulated", f"{pod.name}-{uid[:5]}", self.node.name, evictable=pod.borrower, started_at=since
            )
            for pod, uid in zip(self.node.pods, self._uids, strict=True)
        ]

    def history(self) -> Iterator[Sample]:
        """Oldest first, up to the start."""
        for (back, step), (until, _) in zip(_HISTORY, [*_HISTORY[1:], (0, 0)], strict=True):
            for count in range(1, round((back - until) / step) + 1):
                if sample := self.sample(self._start - back + count * step, step):
                    yield sample

    def sample(self, time: float, duration: float) -> Sample | None:
        """None while the node is down."""
        machine, pods, elapsed = self.node.machine, self.node.pods, time - self._start
        if any(down < elapsed and elapsed - duration < up for down, up in self.node.outages):
            return None
        levels = [1 + sum(wave.mean(elapsed, duration) for wave in waves) for waves in self._waves]
        uses = [
            _Use(pod, pod.cpus * x, pod.gibibytes * _GIB * (0.85 + 0.15 * x))
            for pod, x in zip(pods, levels, strict=True)
        ]
        sockets = tuple(_socket(machine, number, uses) for number in range(machine.sockets))
        busiest = max((each.cpu_used or 0) / (each.cpu_capacity or 1) for each in sockets)
        whole = Reading(
            cpu_stolen=0.0 if machine.counters else 0.6 * levels[0],
            cpu_borrowed=sum(use.cpus for use in uses if use.pod.borrower),
            memory_borrowed=sum(use.memory for use in uses if use.pod.borrower),
            cpu_pressure=0.005 + 0.25 * busiest**6,
            memory_pressure=0.002 * levels[0],
            io_pressure=0.01 * levels[-1],
            counter_coverage=1.0 if machine.counters else None,
        )
        whole = completed(whole, sockets)
        readings = PodReadings(duration, self._pods(uses, whole)) if elapsed > -_PODS_READ_FOR else None
        return Sample(round(time * 1e6), time, duration, whole, sockets, readings)

    def _pods(self, uses: list["_Use"], whole: Reading) -> PodTable:
        bursts = {use.pod.name: max(0.0, use.cpus / use.pod.cpus - 0.4) for use in uses}
        readings = []
        for uid, (pod, cpus, memory) in zip(self._uids, uses, strict=True):
            stall = 0.2 + 0.25 * bursts[pod.waits_for] if pod.waits_for else (whole.cpu_pressure or 0) / 2
            reading = PodReading(uid, cpus, memory, cpu_throttled=0.0, cpu_pressure=stall, memory_pressure=0.0)
            if self.node.machine.counters:
                reading = msgspec.structs.replace(
                    reading,
                    ipc=pod.ipc * (1 - stall),
                    memory_bytes_per_second=cpus * pod.traffic * 1e9 * _READ_SHARE,
                    memory_traffic_source="estimated",
                )
            readings.append(reading)
        return PodTable.of(readings)


class _Use(NamedTuple):
    pod: Pod
    cpus: float
    memory: float


def _waves(pod: Pod, draw: random.Random) -> list[_Wave]:
    waves = [_Wave(period * draw.uniform(0.7, 1.3), size, draw.uniform(0, math.tau)) for period, size in _RIPPLES]
    waves += [_Wave(period * draw.uniform(0.9, 1.1), pod.bursts * part, 1) for period, part in _BURSTS]
    return [*waves, _Wave(DAY, pod.daily, draw.uniform(0, 0.6))]


def _socket(machine: Machine, number: int, uses: list[_Use]) -> Reading:
    capacity = machine.cpus / machine.sockets
    spread = (1 + 0.06 * (machine.sockets - 1 - 2 * number)) / machine.sockets  # never quite even
    shares = [(use, spread if use.pod.socket is None else float(use.pod.socket == number)) for use in uses]
    wanted = sum(use.cpus * share for use, share in shares)
    cpus = min(wanted, capacity)
    reading = Reading(
        socket=number,
        cpu_capacity=capacity,
        cpu_used=cpus,
        memory_capacity=machine.gibibytes * _GIB / machine.sockets,
        memory_used=sum(use.memory * share for use, share in shares),
    )
    if machine.counters is None:
        return reading
    bus = (machine.bandwidth or 2 * machine.cpus) * 1e9 / machine.sockets
    asked = sum(use.cpus * share * use.pod.traffic * 1e9 for use, share in shares)
    traffic = asked / (1 + (asked / bus) ** 6) ** (1 / 6)  # a bus saturates, and those who wait for it slow down
    ipc = sum(use.cpus * share * use.pod.ipc for use, share in shares) / wanted * traffic / asked
    counted = msgspec.structs.replace(
        reading,
        cycles_per_second=cpus * _HERTZ,
        instructions_per_second=cpus * _HERTZ * ipc,
        l3_misses_per_second=traffic * _READ_SHARE / _CACHE_LINE,
        memory_read_bytes_per_second=traffic * _READ_SHARE,
        memory_write_bytes_per_second=traffic * (1 - _READ_SHARE) if machine.counters == "measured" else None,
        memory_traffic_source=machine.counters,
    )
    return completed(counted)


def _topology(machine: Machine) -> Topology:
    return Topology(
        logical_cpus=machine.cpus,
        cores=machine.cpus // machine.threads_per_core,
        sockets=machine.sockets,
        numa_nodes=machine.sockets,
        l3_instances=machine.l3_mebibytes and machine.sockets,
        l3_bytes=machine.l3_mebibytes and machine.l3_mebibytes * 2**20,
        memory_bytes=machine.gibibytes * _GIB,
        cpu_model=machine.model,
        threads_per_core=machine.threads_per_core,
    )


def _capabilities(machine: Machine) -> tuple[Capability, ...]:
    """Only what is lacking: nothing here may claim to be measured."""
    if machine.counters == "estimated":
        return (Capability("memory_total", "estimated", "simulates a machine with no memory-controller counters"),)
    lacking = () if machine.counters else ("instructions", "cycles", "l3_misses", "memory_total")
    cause, remedy = "simulates a guest with no PMU", "run an agent on its hypervisor with --no-node"
    return tuple(Capability(quantity, "unavailable", cause, remedy) for quantity in lacking)
