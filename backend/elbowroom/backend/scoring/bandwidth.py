"""How much memory traffic a machine can carry, where nobody has said: no counter tells."""

from typing import Literal, NamedTuple

import numpy as np

from elbowroom.backend.fleet.system import System

BYTES_PER_CPU = 2e9
_MEMORY_SECONDS = 7 * 86400.0  # so that one broken counter does not flatten a whole model's scores for good
_MAX_KINDS = 4096


class Capacity(NamedTuple):
    bytes_per_second: float
    basis: Literal["stated", "sustained", "assumed"]


class Peaks:
    """The most that any machine of each CPU model and size has sustained."""

    def __init__(self) -> None:
        self.by_kind = np.zeros(_MAX_KINDS)  # kind 0 stays 0
        self.version = 0
        self._kinds: dict[tuple[object, ...], int] = {}
        self._records: list[tuple[float, float]] = [(0.0, 0.0)]  # by kind: the peak, and when it was seen

    def kind(self, system: System) -> int:
        topology = system.source.topology
        # A trace says nothing about what a live machine can do.
        key = topology.cpu_model, topology.logical_cpus or system.average.cpu_capacity, topology.sockets, system.is_live
        kind = self._kinds.get(key, 0)
        if not kind and len(self._records) < _MAX_KINDS:
            kind = self._kinds[key] = len(self._records)
            self._records.append((0.0, 0.0))
        return kind

    def observe(self, system: System) -> int:
        """Takes in the system's moving average, and returns its kind."""
        kind, traffic = self.kind(system), system.average.memory_bytes_per_second
        peak, seen_at = self._records[kind]
        if kind and traffic is not None and (traffic > peak or system.observed_at - seen_at > _MEMORY_SECONDS):
            self._records[kind] = traffic, system.observed_at
            self.by_kind[kind] = traffic
            self.version += 1
        return kind
