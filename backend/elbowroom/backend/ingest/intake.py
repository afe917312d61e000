"""One delivery's way in: checked, shown to the fleet at once, and queued for the store."""

import logging
import math
from typing import Protocol

import msgspec
from prometheus_client import CollectorRegistry, Counter

from elbowroom.backend.fleet.borrowed import with_borrowed
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.ingest.pod_rows import PodRows
from elbowroom.backend.ingest.validation import RefusedError, decode_sample, observed_at
from elbowroom.backend.ingest.writer import Pending, Writer
from elbowroom.backend.readings import Sample
from elbowroom.backend.sources import Source
from elbowroom.backend.store.latest import Latest
from elbowroom.v1.limits import MAX_SYSTEMS
from elbowroom.v1.telemetry_pb2 import Acknowledgement, Delivery

log = logging.getLogger(__name__)


class Sender(Protocol):
    """Hears the fate of each delivery, once."""

    def acknowledge(self, acknowledgement: Acknowledgement) -> None: ...

    def defer(self, sequence: int) -> None: ...


class Intake:
    def __init__(self, fleet: Fleet, writer: Writer, registry: CollectorRegistry) -> None:
        self.writer = writer
        self._fleet = fleet
        self._pod_rows = PodRows(fleet)
        self._stored = Counter("elbowroom_samples_stored", "Samples committed, resends too.", registry=registry)
        self._deferred = Counter("elbowroom_samples_deferred", "Samples left with their sender.", registry=registry)
        self._refused = Counter("elbowroom_samples_refused", "Samples refused whole.", ["reason"], registry=registry)
        self._dropped = Counter("elbowroom_values_dropped", "Bad values in good samples.", ["name"], registry=registry)

    def take(self, source: Source, delivery: Delivery, sender: Sender, now: float, dropped_samples: int | None) -> None:
        if delivery.backlog and not self.writer.accepts(urgent=False):  # before it costs anything
            self._defer(delivery, sender)
            return
        dropped: list[str] = []
        try:
            sample = decode_sample(delivery.sample, observed_at(delivery, now), dropped)
            system = self._admit(source, now)
        except RefusedError as refusal:
            self.refuse(delivery, sender, refusal)
            return
        if dropped_samples is not None:
            system.dropped_samples = dropped_samples
        if system.observed_at > now + self._fleet.stale_after:  # this clock was set back, so nothing would be newer
            system.sample, system.observed_at, system.pods_observed_at = None, -math.inf, -math.inf
        sample = with_borrowed(self._fleet, system, sample)
        moved = not delivery.backlog and self._fleet.observe(system, sample)
        urgent = moved and now - sample.observed_at <= self._fleet.stale_after
        if not self.writer.accepts(urgent):
            self._defer(delivery, sender)
            return

        acknowledgement = Acknowledgement(sequence=delivery.sequence, time=delivery.sample.time, stored=True)
        if dropped:
            acknowledgement.reason = f"dropped as impossible or malformed: {', '.join(dict.fromkeys(dropped))}"
            for name in dropped:
                self._dropped.labels(name).inc()

        def committed() -> None:
            self._stored.inc()
            sender.acknowledge(acknowledgement)

        pod_rows = self._pod_rows.add(system, sample, moved, self.writer.is_busy)
        present = _present(system, sample, delivery) if moved else None
        machine_only = sample if sample.pods is None else msgspec.structs.replace(sample, pods=None)
        self.writer.submit(Pending(system, machine_only, pod_rows, present, committed), urgent)

    def refuse(self, delivery: Delivery, sender: Sender, refusal: RefusedError) -> None:
        self._refused.labels(refusal.kind).inc()
        sender.acknowledge(Acknowledgement(sequence=delivery.sequence, time=delivery.sample.time, reason=str(refusal)))

    def _defer(self, delivery: Delivery, sender: Sender) -> None:
        self._deferred.inc()
        sender.defer(delivery.sequence)

    def _admit(self, source: Source, now: float) -> System:
        fleet = self._fleet
        if source.claim in fleet.systems:
            return fleet.admit(source, now)
        if len(fleet.systems) >= MAX_SYSTEMS:
            raise RefusedError("systems", f"the backend holds its limit of {MAX_SYSTEMS} systems, until some expire")
        system = fleet.admit(source, now)
        if others := fleet.conflicts(system):
            log.warning("%s claims the system UUID of %s, %s", system.name, others[0], source.claim.uuid)
        return system


def _present(system: System, sample: Sample, delivery: Delivery) -> Latest:
    """The sample as other replicas will read it, with its pods apart because most samples have none."""
    message, pods = delivery.sample, None
    if sample.pods is not None:
        pods = message.pods.SerializeToString()
        message.ClearField("pods")
    pods_at = None if pods is None else sample.observed_at
    return Latest(
        0, sample.time_us, sample.observed_at, message.SerializeToString(), pods_at, pods, system.dropped_samples
    )
