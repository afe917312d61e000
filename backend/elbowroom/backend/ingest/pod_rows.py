"""Pod readings, which come every 15 s, averaged into one row a pod every five minutes."""

import zlib
from typing import Any

import numpy as np
from msgspec.structs import astuple

from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.readings import POD_SIGNALS, PodReading, PodReadings, Sample, ipc_of
from elbowroom.backend.store.pods import PodRow

_PERIOD_US = 300 * 10**6
_WIDTH = len(POD_SIGNALS)
_INSTRUCTIONS, _CYCLES, _IPC = map(list(POD_SIGNALS).index, ("instructions_per_second", "cycles_per_second", "ipc"))
_TRAFFIC = list(POD_SIGNALS).index("memory_bytes_per_second")


class _Totals:
    """Sums over time for one node's pods. The extra column counts the seconds for which each was there."""

    __slots__ = ("estimated", "index", "seconds", "sums")

    def __init__(self) -> None:
        self.index: dict[str, int] = {}
        self.sums = np.zeros((0, _WIDTH + 1))
        self.seconds = np.zeros((0, _WIDTH + 1), np.float32)
        self.estimated = False

    def add(self, pods: PodReadings) -> None:
        index = self.index
        rows = [index.setdefault(pod.uid, len(index)) for pod in pods.readings]
        if len(index) > len(self.sums):
            more = np.zeros((len(index) - len(self.sums), _WIDTH + 1), np.float32)
            self.sums, self.seconds = np.concatenate((self.sums, more)), np.concatenate((self.seconds, more))
        values = np.ones((len(rows), _WIDTH + 1))
        values[:, :_WIDTH] = [astuple(pod)[1 : _WIDTH + 1] for pod in pods.readings]  # None becomes NaN
        where = slice(None) if rows == list(range(len(index))) else rows  # as a rule, the same pods in the same order
        self.sums[where] += np.fmax(values, 0) * pods.duration
        self.seconds[where] += np.isfinite(values) * pods.duration
        self.estimated = self.estimated or any(
            pod.memory_traffic_source != "measured" for pod in pods.readings if pod.memory_bytes_per_second is not None
        )

    def means(self) -> list[tuple[PodReading, float]]:
        result = []
        means: list[Any]
        for uid, sums, seconds in zip(self.index, self.sums.tolist(), self.seconds.tolist(), strict=True):
            means = [total / time if time else None for total, time in zip(sums[:_WIDTH], seconds, strict=False)]
            means[_IPC] = ipc_of(means[_INSTRUCTIONS], means[_CYCLES]) or means[_IPC]
            means.append(None if means[_TRAFFIC] is None else "estimated" if self.estimated else "measured")
            result.append((PodReading(uid, *means), seconds[_WIDTH]))
        return result


class PodRows:
    """A row is stamped with a period's boundary, so that a resend, on any replica, meets the same key."""

    def __init__(self, fleet: Fleet) -> None:
        self._cluster = fleet.cluster
        self._open: dict[tuple[System, bool], tuple[int, _Totals]] = {}
        fleet.forget_listeners.append(self._forget)

    def add(self, system: System, sample: Sample, present: bool, busy: bool = False) -> list[PodRow]:
        """The rows that this sample completes, still without their system's id. A backlog is averaged by itself.

        A node's first rows come at once, unless the writer is `busy`: after a restart, that is the whole fleet's.
        """
        if sample.pods is None or not sample.pods.readings:
            return []
        offset = zlib.crc32(system.name.encode()) * _PERIOD_US >> 32  # or the whole fleet would write at once
        boundary = sample.time_us - (sample.time_us - offset) % _PERIOD_US
        last, totals = self._open.get((system, present)) or (None, _Totals())
        rows = []
        if last is not None and abs(boundary - last) > _PERIOD_US:  # what came before a gap has a period of its own
            rows, totals = self._rows(system, sample, last + _PERIOD_US, totals), _Totals()
        totals.add(sample.pods)
        if boundary == last or (last is None and busy):
            self._open[system, present] = (boundary, totals)
            return []
        self._open[system, present] = (boundary, _Totals())
        return rows + self._rows(system, sample, boundary, totals)

    def _rows(self, system: System, sample: Sample, boundary: int, totals: _Totals) -> list[PodRow]:
        known = self._cluster.pods_on(system.name)
        observed_at = max(0.0, sample.observed_at - max(0, sample.time_us - boundary) / 1e6)
        rows = []
        for reading, duration in totals.means():
            pod = known.get(reading.uid)
            names = (pod.namespace, pod.name, pod.workload, self._cluster.is_borrower(pod)) if pod else ()
            rows.append(PodRow(0, boundary, observed_at, duration, reading, *names))
        return rows

    def _forget(self, system: System) -> None:
        for present in (True, False):
            self._open.pop((system, present), None)
