"""The systems that report, and which of them speaks for each node name."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from elbowroom.backend.fleet.cluster import Cluster
from elbowroom.backend.fleet.facts import NodeFacts, NodeSettings, node_facts
from elbowroom.backend.fleet.system import System
from elbowroom.backend.pod_readings import PodReadings
from elbowroom.backend.readings import Sample
from elbowroom.backend.sources import Claim, Registration, Source

State = Literal["fresh", "stale", "unknown"]
STALE_AFTER_SECONDS = 60.0
_MOST_CONFLICTS = 5


class Fleet:
    """Lives on the event loop, and so needs no locks. Listeners are called at once and must be quick."""

    def __init__(self, cluster: Cluster | None = None) -> None:
        self.cluster = cluster or Cluster()
        self.stale_after = STALE_AFTER_SECONDS
        self.systems: dict[Claim, System] = {}  # hypervisors and displaced systems too
        self.nodes: dict[str, System] = {}
        self._node_settings: Mapping[str, NodeSettings] = {}
        self._by_uuid: dict[str, System] = {}
        self._by_claimed_uuid: dict[str, list[System]] = {}
        # A sample moved a system's present on. It may still be old: replayed history comes this way, in order.
        self.sample_listeners: list[Callable[[System, Sample], None]] = []
        # A system's pods were read anew.
        self.pods_listeners: list[Callable[[System, PodReadings], None]] = []
        # A name got another system, or lost it, or what is stated about it changed.
        self.node_listeners: list[Callable[[str], None]] = []
        self.forget_listeners: list[Callable[[System], None]] = []

    def configure(self, stale_after: float, nodes: Mapping[str, NodeSettings]) -> None:
        changed = {*nodes, *self._node_settings, *(self.nodes if stale_after != self.stale_after else ())}
        self.stale_after, self._node_settings = stale_after, nodes
        for name in changed:
            self._node_changed(name)

    def find(self, name_or_uuid: str) -> System | None:
        return self.nodes.get(name_or_uuid) or self._by_uuid.get(name_or_uuid.lower())

    def state(self, system: System | None, now: float) -> State:
        if system is None or system.sample is None:
            return "unknown"
        return "fresh" if abs(now - system.observed_at) <= self.stale_after else "stale"

    def facts(self, name: str) -> NodeFacts:
        node = self.cluster.nodes.get(name)
        return node_facts(node.annotations if node else {}, self._node_settings.get(name))

    def conflicts(self, system: System) -> list[str]:
        """The first few other names under which this system's UUID is claimed. A whole fleet can share one."""
        claimants = self._by_claimed_uuid.get(system.source.claim.uuid, [])[: _MOST_CONFLICTS + 1]
        return [other.name for other in claimants if other is not system][:_MOST_CONFLICTS]

    def admit(self, source: Source, now: float) -> System:
        """The system for a source, made if it is new. This works without the store, whose answer comes later."""
        claim = source.claim
        system = self.systems.get(claim)
        if system is None:
            uuid = claim.clone_uuid if claim.uuid in self._by_uuid else claim.uuid
            system = self.systems[claim] = self._by_uuid[uuid] = System(source, uuid, now)
            self._by_claimed_uuid.setdefault(claim.uuid, []).append(system)
        elif system.source is not source and system.source != source:
            system.source = source
            if self.nodes.get(claim.name) is system:
                if not source.is_node:
                    del self.nodes[claim.name]
                self._node_changed(claim.name)
        return system

    def register(self, system: System, stored: Source, registration: Registration) -> None:
        """Takes the store's word on who a system is, and notes what the store holds of it."""
        if self.systems.get(system.source.claim) is not system:
            return  # forgotten meanwhile
        system.stored_source = system.source if stored == system.source else stored
        if self._by_uuid.get(system.uuid) is system:
            del self._by_uuid[system.uuid]
        holder = self._by_uuid.get(registration.uuid)
        if holder is not None and holder.id is not None:
            self.forget(holder)  # the machine's former name
        elif holder is not None:
            holder.uuid = holder.source.claim.clone_uuid  # it had only assumed that it was first
            self._by_uuid[holder.uuid] = holder
            self._node_changed(holder.name)
        system.id, system.uuid, system.first_seen = registration.system_id, registration.uuid, registration.first_seen
        self._by_uuid[system.uuid] = system
        self._node_changed(system.name)

    def reconcile(self, stored: Iterable[tuple[Source, Registration]]) -> None:
        """Drops the ids that the store does not bear out, as after a restore from a backup."""
        ids = {source.claim: registration.system_id for source, registration in stored}
        for claim, system in self.systems.items():
            if system.id != ids.get(claim):
                system.id = system.stored_source = None

    def observe(self, system: System, sample: Sample) -> bool:
        """Takes a sample as the system's present. False, with nothing changed, for a resend or a late one."""
        latest = system.sample
        if latest is not None and (sample.observed_at <= latest.observed_at or sample.time_us == latest.time_us):
            return False
        system.advance(sample)
        holder = self.nodes.get(system.name)
        if holder is not system and system.source.is_node and self._displaces(system, holder):
            self.nodes[system.name] = system
            self._node_changed(system.name)
        if sample.pods is not None:
            self.observe_pods(system, sample.pods, sample.observed_at)
        for listener in self.sample_listeners:
            listener(system, sample)
        return True

    def observe_pods(self, system: System, pods: PodReadings, observed_at: float) -> None:
        if observed_at > system.pods_observed_at:
            system.pods = pods.table
            system.pods_observed_at, system.pods_unknown = observed_at, pods.unknown_reason
            for listener in self.pods_listeners:
                listener(system, pods)

    def forget(self, system: System) -> None:
        claim = system.source.claim
        if self.systems.get(claim) is not system:
            return
        del self.systems[claim]
        if self._by_uuid.get(system.uuid) is system:
            del self._by_uuid[system.uuid]
        self._by_claimed_uuid[claim.uuid].remove(system)
        if not self._by_claimed_uuid[claim.uuid]:
            del self._by_claimed_uuid[claim.uuid]
        system.observed_at = -math.inf
        for listener in self.forget_listeners:
            listener(system)
        system.id = None
        if self.nodes.get(claim.name) is system:
            del self.nodes[claim.name]
            self._node_changed(claim.name)

    def _displaces(self, system: System, holder: System | None) -> bool:
        """A live machine beats a trace. Among equals the newer claim wins, so that two never take turns."""
        if holder is None:
            return True
        if system.is_live != holder.is_live:
            return system.is_live
        lead = system.observed_at - holder.observed_at
        return lead > self.stale_after or (system.first_seen >= holder.first_seen and lead > -self.stale_after)

    def _node_changed(self, name: str) -> None:
        for listener in self.node_listeners:
            listener(name)
