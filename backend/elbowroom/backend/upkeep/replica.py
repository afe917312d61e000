"""Reads the fleet's present from the store: all of it at start, and then what other replicas write."""

import asyncio
import logging
import time
from collections.abc import Callable

from google.protobuf.message import DecodeError
from sqlalchemy import Connection

from elbowroom.backend.fleet.borrowed import with_borrowed
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.ingest.registrar import is_trusted, load_and_trust
from elbowroom.backend.ingest.validation import RefusedError, decode_pods, decode_sample
from elbowroom.backend.sources import Registration, Source
from elbowroom.backend.store import latest, systems
from elbowroom.backend.store.database import Database
from elbowroom.v1 import reading_pb2
from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.4
_CENSUS_SECONDS = 10.0
_CLOCK_SLACK_SECONDS = 30.0  # a system's record carries the clock of the replica that wrote it
_REGISTERED_WITHIN_SECONDS = 120.0
_AT_ONCE = 16  # between two turns of the event loop

_Records = list[tuple[Source, Registration]]


class Replica:
    def __init__(self, fleet: Fleet, database: Database, writer: int, clock: Callable[[], float]) -> None:
        self._fleet, self._database, self._writer, self._clock = fleet, database, writer, clock
        self._cursor: latest.Cursor | None = None
        self._by_id: dict[int, System] = {}
        self._loaded_at = 0.0
        self._census_at = time.monotonic()
        self._others_wrote = False
        fleet.forget_listeners.append(self._forget)

    async def poll(self) -> None:
        while (changes := await self._database.run(_changes, self._cursor, self._writer, lane="sync")) is None:
            self._cursor, self._by_id, self._loaded_at = None, {}, self._clock()
            records = await self._database.run(load_and_trust, lane="sync")
            self._fleet.reconcile(records)
            await self._adopt(records)
        rows, cursor = changes
        self._others_wrote = self._others_wrote or bool(rows)
        fleet, now = self._fleet, self._clock()
        # A stale system's id may have passed to a new name.
        if unknown := {row.system_id for row in rows if fleet.state(self._system(row.system_id), now) != "fresh"}:
            await self._load_systems(unknown)
        for count, row in enumerate(sorted(rows, key=lambda row: row.observed_at), 1):
            if system := self._system(row.system_id):
                self._apply(system, row)
            if count % _AT_ONCE == 0:
                await asyncio.sleep(0)
        self._cursor = cursor

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.poll()
                if time.monotonic() - self._census_at > _CENSUS_SECONDS:
                    await self._census()
            except ElbowroomError as error:
                log.debug("cannot follow the other replicas: %s", error)  # the writer says it aloud

    def _system(self, system_id: int) -> System | None:
        system = self._by_id.get(system_id)
        return system if system is not None and system.id == system_id else None

    def _forget(self, system: System) -> None:
        self._by_id.pop(system.id or 0, None)

    async def _load_systems(self, needed: set[int]) -> None:
        now, since = self._clock(), self._loaded_at - _CLOCK_SLACK_SECONDS
        self._by_id = {system.id: system for system in self._fleet.systems.values() if system.id is not None}
        records = await self._database.run(_records, since, needed - self._by_id.keys(), lane="sync")
        self._loaded_at = now
        await self._adopt(records)

    async def _adopt(self, records: _Records) -> None:
        for count, (source, registration) in enumerate(records, 1):
            system = self._fleet.systems.get(source.claim)
            # What an agent has just told this replica is newer than what is stored.
            if system is None or system.stored_source is system.source:
                system = self._fleet.admit(source, registration.first_seen)
            if system.id != registration.system_id or system.stored_source != source:
                self._fleet.register(system, source, registration)
            self._by_id[registration.system_id] = system
            if count % _AT_ONCE == 0:
                await asyncio.sleep(0)

    def _apply(self, system: System, row: latest.Latest) -> None:
        try:
            if row.pods is not None and row.pods_observed_at is not None:
                pods = decode_pods(reading_pb2.PodReadings.FromString(row.pods), [])
                self._fleet.observe_pods(system, pods, row.pods_observed_at)
            sample = decode_sample(reading_pb2.Sample.FromString(row.sample), row.observed_at, [])
        except (DecodeError, RefusedError) as error:
            log.warning("the stored latest sample of %s is damaged, and its next will mend it: %s", system.name, error)
            return
        if self._fleet.observe(system, with_borrowed(self._fleet, system, sample)):
            system.dropped_samples = row.dropped_samples

    async def _census(self) -> None:
        """Follows changes of topology, and lets go of the systems that retention has marked as departed."""
        self._census_at = time.monotonic()
        if self._others_wrote:
            self._others_wrote = False
            await self._load_systems(set())
        asked = {system: system.id for system in self._fleet.systems.values()}
        stored, now = await self._database.run(systems.ids, lane="sync"), self._clock()
        for system in [each for each, was in asked.items() if was not in stored and each.id == was]:
            if self._fleet.state(system, now) == "fresh":
                system.stored_source = None  # it has come back, and its next sample registers it again
            elif system.id is not None or now - system.first_seen > _REGISTERED_WITHIN_SECONDS:
                self._fleet.forget(system)


def _changes(
    connection: Connection, cursor: latest.Cursor | None, writer: int
) -> tuple[list[latest.Latest], latest.Cursor] | None:
    return latest.changed(connection, cursor, writer) if is_trusted(connection) else None


def _records(connection: Connection, since: float, needed: set[int]) -> _Records:
    records = systems.load(connection, since)
    missing = needed - {registration.system_id for _, registration in records}
    return systems.load(connection) if missing else records
