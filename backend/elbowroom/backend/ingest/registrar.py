"""Gets each system its id from the store, and keeps the store's record of it current."""

import math
from collections.abc import Callable, Iterable

from sqlalchemy import Connection

from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.sources import Registration, Source
from elbowroom.backend.store import systems
from elbowroom.backend.store.database import Database

_AT_ONCE = 50
_TRUSTED = "system ids verified"


def is_trusted(connection: Connection) -> bool:
    """A new connection may have reached an older database, in which an id means another system or none."""
    return _TRUSTED in connection.info


def load_and_trust(connection: Connection) -> list[tuple[Source, Registration]]:
    """Every system, for `Fleet.reconcile`."""
    records = systems.load(connection)
    connection.info[_TRUSTED] = True
    return records


class Registrar:
    def __init__(self, fleet: Fleet, database: Database, clock: Callable[[], float]) -> None:
        self._fleet, self._database, self._clock = fleet, database, clock
        self._failed_at = -math.inf

    def note_outage(self) -> None:
        self._failed_at = self._clock()

    async def ids(self, wanted: Iterable[System]) -> dict[System, int]:
        known, new = {}, []
        for system in dict.fromkeys(wanted):
            if system.id is not None and system.stored_source is system.source:
                known[system] = system.id
            else:
                new.append(system)
        for start in range(0, len(new), _AT_ONCE):
            batch = {system: system.source for system in new[start : start + _AT_ONCE]}
            answers = await self._database.run(self._register, list(batch.values()), self._clock(), lane="ingest")
            for (system, source), registration in zip(batch.items(), answers, strict=True):
                self._fleet.register(system, source, registration)
                known[system] = registration.system_id
        return known

    async def verify(self) -> None:
        self._fleet.reconcile(await self._database.run(load_and_trust, lane="ingest"))

    def _register(self, connection: Connection, sources: list[Source], now: float) -> list[Registration]:
        return [systems.register(connection, each, now, self._fleet.stale_after, self._exists) for each in sources]

    def _exists(self, name: str) -> bool:
        """In doubt, yes: a needless clone costs some history, and a wrong heir mixes two machines' series."""
        fleet, cluster = self._fleet, self._fleet.cluster
        now = self._clock()
        # After an outage, all look stale in SQL until their samples have been stored.
        if now - self._failed_at < fleet.stale_after or fleet.state(fleet.nodes.get(name), now) == "fresh":
            return True
        return cluster.watched and (name in cluster.nodes or not cluster.synced)
