"""Trace files as each node's samples, oldest first. All files are read and checked before any sample is given out."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from elbowroom.backend.readings import SIGNALS, Reading, Sample, completed
from elbowroom.backend.traces.rows import SOURCE, TRAFFIC_SOURCES, Rows, Who, read_rows
from elbowroom.backend.traces.table import TraceError
from elbowroom.backend.traces.text import DEFAULT_OPTIONS, ReadOptions
from elbowroom.v1.limits import MAX_NAME_LENGTH

_LONE_DURATION = 5.0  # for a node with a single row: the agent's default interval
_LONGEST_DURATION = 86400.0
_CHUNK = 4096

_Part = tuple[Rows, NDArray[np.intp]]  # some rows of a file


@dataclass(frozen=True, slots=True)
class NodeTrace:
    who: Who
    paths: frozenset[Path]
    count: int  # of samples
    sockets: int  # 0 when no row describes one
    interval: float  # the usual seconds between them
    time_us: NDArray[np.int64]  # a row each, by time and then by socket
    columns: dict[str, NDArray[np.float64]]

    def samples(self, start: int = 0) -> Iterator[Sample]:
        """`start` is a row. What follows from the rest is filled in, such as a machine's sums over its sockets."""
        previous = None
        for time_us, group in itertools.groupby(self._rows(start), key=lambda row: row[0]):
            _, durations, readings = zip(*group, strict=True)
            sockets = tuple([completed(reading) for reading in readings if reading.socket is not None])
            machine = readings[0] if readings[0].socket is None else Reading()
            whole = len(sockets) == self.sockets  # a sum that lacks a socket would pass for a quiet machine
            duration = next(filter(None, durations), None)
            if duration is None:  # a longer gap is time in which nothing was measured
                duration = self.interval if previous is None else min(self.interval, (time_us - previous) / 1e6)
            previous = time_us
            yield Sample(time_us, time_us / 1e6, duration, completed(machine, sockets if whole else ()), sockets)

    def last(self) -> Sample:
        return next(self.samples(int(np.searchsorted(self.time_us, self.time_us[-1]))))

    def _rows(self, start: int) -> Iterator[tuple[int, float | None, Reading]]:
        for first in range(start, len(self.time_us), _CHUNK):
            times = self.time_us[first : first + _CHUNK].tolist()
            values: dict[str, Any] = dict.fromkeys((*SIGNALS, SOURCE, "socket", "duration"), [None] * len(times))
            for name, column in self.columns.items():
                values[name] = [v if v == v else None for v in column[first : first + _CHUNK].tolist()]
            sources = [None if code is None else TRAFFIC_SOURCES[int(code)] for code in values[SOURCE]]
            sockets = [None if number is None else int(number) for number in values["socket"]]
            readings = map(Reading, *(values[name] for name in SIGNALS), sources, sockets)
            yield from zip(times, values["duration"], readings, strict=True)


@dataclass(frozen=True, slots=True)
class Traces:
    nodes: list[NodeTrace]  # by name
    notes: list[str]  # what the user should know of how the files were read


def read_traces(
    paths: Sequence[Path], on_bytes: Callable[[int], None] = lambda count: None, options: ReadOptions = DEFAULT_OPTIONS
) -> Traces:
    """Raises TraceError, which names the file, the line and the cause."""
    notes: list[str] = []
    parts: dict[Who, list[_Part]] = {}
    for path in paths:
        rows = read_rows(path, on_bytes, options)
        foreign = next((who.name for who in rows.whos if not who.name.isascii()), None)
        if foreign and not options.encoding and not rows.encoding.startswith("utf"):
            notes.append(f"{path}: read as {rows.encoding}, which gives the name {foreign}; if wrong, pass --encoding")
        if rows.ignored:
            notes.append(f"{path}: passed over the unknown columns {', '.join(name[:64] for name in rows.ignored)}")
        order = np.argsort(rows.who, kind="stable")
        for who, places in zip(rows.whos, np.split(order, np.cumsum(np.bincount(rows.who))[:-1]), strict=True):
            parts.setdefault(who, []).append((rows, places))
    return Traces([_join(who, each) for who, each in sorted(_by_name(parts, notes).items())], notes)


def _by_name(parts: dict[Who, list[_Part]], notes: list[str]) -> dict[Who, list[_Part]]:
    """A name that passed from one system to the next is one node. Two that bore it at once must not mix."""
    spans = {
        who: (min(r.time_us[p].min() for r, p in each), max(r.time_us[p].max() for r, p in each))
        for who, each in parts.items()
    }
    nodes: dict[Who, list[_Part]] = {}
    holders: dict[str, tuple[Who, str, int]] = {}  # the first of a name, its latest UUID, and its last time so far
    for who in sorted(parts, key=spans.__getitem__):
        start, end = spans[who]
        first, uuid, until = holders.get(who.name, (who, "", -1))
        if uuid and who.system_uuid not in ("", uuid) and start <= until:
            twin = who._replace(name=f"{who.name}@{who.system_uuid}"[-MAX_NAME_LENGTH:])
            notes.append(f"two systems bore the name {who.name} at once, so one is called {twin.name}")
            nodes.setdefault(twin, []).extend(parts[who])
        else:
            holders[who.name] = first, who.system_uuid or uuid, max(until, end)
            nodes.setdefault(first, []).extend(parts[who])
    return nodes


def _join(who: Who, parts: list[_Part]) -> NodeTrace:
    time_us = np.concatenate([rows.time_us[places] for rows, places in parts])
    columns = {
        name: np.concatenate([r.columns[name][p] if name in r.columns else np.full(len(p), np.nan) for r, p in parts])
        for name in {name for rows, _ in parts for name in rows.columns}
    }
    socket = np.nan_to_num(columns["socket"], nan=-1) if "socket" in columns else np.full(len(time_us), -1.0)
    order = np.lexsort((socket, time_us))
    repeats = np.flatnonzero((np.diff(time_us[order]) == 0) & (np.diff(socket[order]) == 0))
    for name, column in sorted(columns.items()):
        earlier, later = column[order[repeats]], column[order[repeats + 1]]
        differ = repeats[(earlier != later) & ~(np.isnan(earlier) & np.isnan(later))]
        if len(differ):
            raise _conflict(who, name, parts, order[differ[0]], order[differ[0] + 1])
    order = np.delete(order, repeats + 1)
    gaps = np.diff(np.unique(time_us))
    interval = min(float(np.median(gaps)) / 1e6, _LONGEST_DURATION) if len(gaps) else _LONE_DURATION
    paths = frozenset(rows.path for rows, _ in parts)
    sockets = len(np.unique(socket[socket >= 0]))
    return NodeTrace(
        who, paths, len(gaps) + 1, sockets, interval, time_us[order], {n: c[order] for n, c in columns.items()}
    )


def _conflict(who: Who, column: str, parts: list[_Part], first: int, second: int) -> TraceError:
    places = [(rows.path, line) for rows, each in parts for line in rows.lines[each].tolist()]
    (first_path, first_line), (path, line) = places[first], places[second]
    other = f"line {first_line}" + ("" if first_path == path else f" of {first_path}")
    cause = f"{who.name} has the same time on {other}, with another {column}"
    return TraceError(path, line, f"{cause}; remove one, or see whether a spreadsheet has rounded the times")
