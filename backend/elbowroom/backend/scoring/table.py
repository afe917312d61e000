"""The fleet as arrays with a row for each node, written as things change so that a question only reads."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Generic, NamedTuple, TypeVar, get_args

import numpy as np

from elbowroom.backend.fleet.cluster import ClusterPod
from elbowroom.backend.fleet.facts import NodeFacts
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.placements import NO_LOAD, Ledger, Placements
from elbowroom.backend.fleet.system import System
from elbowroom.backend.readings import Sample
from elbowroom.backend.scoring import signals
from elbowroom.backend.scoring.bandwidth import BYTES_PER_CPU, Peaks
from elbowroom.backend.scoring.guests import Guests
from elbowroom.backend.scoring.requests import NOTHING_BOOKED, Requests
from elbowroom.backend.scoring.signals import NAN, NO_BUS, NO_MACHINE, Bus, Column, Machine, Mask, Rows
from elbowroom.backend.sources import Origin

ORIGINS: tuple[Origin, ...] = get_args(Origin)
T = TypeVar("T")


class About(NamedTuple, Generic[T]):
    observed_at: T  # NaN for a node that never reported
    origin: T  # an index into ORIGINS
    bandwidth: T  # stated or assumed
    kind: T  # whose peak may raise that; 0 when it is stated
    share: T  # the part of that kind of machine which the node runs on
    socket_cpus: T


_NOBODY = (*About(NAN, 0.0, NAN, 0.0, 0.0, NAN), *NO_MACHINE, *NO_BUS)
_MACHINE, _BUS = len(About._fields), len(About._fields) + len(Machine._fields)


class Table:
    """Row 0 stands for every name that nothing is known about."""

    def __init__(self, fleet: Fleet, placements: Placements, clock: Callable[[], float]) -> None:
        self._fleet, self._placements, self._clock = fleet, placements, clock
        self.peaks, self.requests, self.guests = Peaks(), Requests(fleet.cluster), Guests(fleet)
        self.rows: dict[str, int] = {}
        self.names = [""]  # by row; empty for one that is free
        self.hosted: dict[str, System] = {}  # the guests whose row holds a host's signals
        self._free: list[int] = []
        self._facts: dict[str, NodeFacts] = {}
        self._measured, self.booked = np.array([_NOBODY]), np.array([NOTHING_BOOKED])
        self.bound, self.guessed = np.array([NO_LOAD]), np.array([NO_LOAD])
        self.measurements = 0  # how often what the medians rest on has changed
        self.version = 1
        self.versions = np.ones(1, np.int64)  # by row: the table's version when the row last changed
        for pod in fleet.cluster.pods.values():
            self.requests.count(pod, 1)
        for name in sorted({*fleet.nodes, *fleet.cluster.nodes}):
            self._node_changed(name)
        fleet.sample_listeners.append(self._sampled)
        fleet.node_listeners.append(self._node_changed)
        fleet.cluster.node_listeners.append(self._node_changed)
        fleet.cluster.pod_listeners.append(self._pod_changed)
        placements.bound.listeners.append(lambda name: self._load(name, self.bound, placements.bound))
        placements.guessed.listeners.append(lambda name: self._load(name, self.guessed, placements.guessed))

    def find(self, names: Sequence[str]) -> Rows:
        return np.fromiter(map(self.rows.get, names, repeat(0)), np.intp, len(names))

    def measured(self, rows: Rows) -> tuple[About[Column], Machine[Column], Bus[Column]]:
        columns = list(self._measured.take(rows, axis=0).T)
        return About(*columns[:_MACHINE]), Machine(*columns[_MACHINE:_BUS]), Bus(*columns[_BUS:])

    def bandwidth(self, about: About[Column]) -> Column:
        """The capacity of each node's sockets. NaN for a node of unknown size on which none is stated."""
        return np.maximum(about.bandwidth, self.peaks.by_kind.take(about.kind.astype(np.intp)) * about.share)

    def fresh(self, now: float) -> Mask:
        """For every row."""
        ages: Column = now - self._measured[:, 0]
        return ages <= self._fleet.stale_after

    def drop_silent_hosts(self, now: float) -> None:
        """No sample announces that a host has gone stale, so this must be asked for now and then."""
        for name in [name for name, host in self.hosted.items() if now - host.observed_at > self._fleet.stale_after]:
            self._measure(name)

    def _node_changed(self, name: str) -> None:
        facts = self._fleet.facts(name)
        self.measurements += 1
        if name in self._fleet.nodes or name in self._fleet.cluster.nodes or facts.host_uuid is not None:
            self._facts[name] = facts
            if name not in self.rows:
                self.rows[name] = row = self._free.pop() if self._free else self._add_row()
                self.names[row] = name
            self._measure(name)
            self._book(name)
        elif row := self.rows.pop(name, 0):
            del self._facts[name]
            self.hosted.pop(name, None)
            self.names[row], self._measured[row], self.booked[row] = "", _NOBODY, NOTHING_BOOKED
            self._free.append(row)
            self._touch(row)
        for member in filter(None, (name, self.guests.state(name, facts))):
            self._reload(member)

    def _add_row(self) -> int:
        row = len(self.names)
        if row == len(self.versions):
            self._measured, self.booked, self.bound, self.guessed, self.versions = (
                np.concatenate([array, array[:1].repeat(row, axis=0)])
                for array in (self._measured, self.booked, self.bound, self.guessed, self.versions)
            )
        self.names.append("")
        return row

    def _sampled(self, system: System, _sample: Sample) -> None:
        name = system.name
        if self._fleet.nodes.get(name) is system:
            self._measure(name)
        if guests := self.guests.by_host.get(system.uuid):
            newcomer = next((guest for guest in guests if guest not in self.hosted), None)
            for guest in guests:
                self._measure(guest)
            if newcomer is not None:  # how many sockets the host has was not known until now
                self._reload(newcomer)

    def _measure(self, name: str) -> None:
        system, facts = self._fleet.nodes.get(name), self._facts[name]
        host = self._host(name, facts) if facts.host_uuid is not None or name in self.hosted else None
        row, lead = self.rows[name], system or host
        if lead is None:
            self._measured[row] = _NOBODY
        else:
            under = host or lead
            machine = signals.machine_of(system) if system else NO_MACHINE
            sockets = signals.sockets_of(host, facts.host_sockets) if host else ()
            bus = signals.bus_of_sockets(under, sockets) if sockets else signals.bus_of(under)
            share = len(sockets) / len(under.socket_averages) if sockets else 1.0
            cpus, stated = machine.cpu_capacity, facts.bandwidth
            if host is not None:
                cpus = signals.machine_of(host).cpu_capacity * share
                stated = stated or (self._fleet.facts(host.name).bandwidth or 0.0) * share
                if system is None:  # a guest without an agent is as busy as the sockets under it
                    machine = NO_MACHINE._replace(cpu_capacity=cpus, cpu_used=bus.busy_cpus)
            kind = self.peaks.observe(under)
            origin = ORIGINS.index((under if lead.is_live else lead).source.origin)
            bandwidth = (stated, 0, 0.0) if stated else (cpus * BYTES_PER_CPU, kind, share)
            self._measured[row] = (lead.observed_at, origin, *bandwidth, cpus, *machine, *bus)
        self.measurements += 1
        self._touch(row)

    def _host(self, name: str, facts: NodeFacts) -> System | None:
        host = self._fleet.find(facts.host_uuid) if facts.host_uuid else None
        if host is None or self._fleet.state(host, self._clock()) != "fresh":
            self.hosted.pop(name, None)
            return None
        self.hosted[name] = host
        return host

    def _pod_changed(self, before: ClusterPod | None, after: ClusterPod | None) -> None:
        if before and after and (before.node, before.requests) == (after.node, after.requests):
            return
        for pod, sign in ((before, -1), (after, 1)):
            if pod is not None:
                self.requests.count(pod, sign)
                self._book(pod.node or "")

    def _book(self, name: str) -> None:
        if row := self.rows.get(name):
            self.booked[row] = self.requests.booked(name)
            self._touch(row)

    def _reload(self, name: str) -> None:
        self._load(name, self.bound, self._placements.bound)
        self._load(name, self.guessed, self._placements.guessed)

    def _load(self, name: str, array: Column, ledger: Ledger) -> None:
        for member, load in self.guests.loads(name, ledger.loads).items():
            if row := self.rows.get(member):
                array[row] = load
                self._touch(row)

    def _touch(self, row: int) -> None:
        self.version += 1
        self.versions[row] = self.version
