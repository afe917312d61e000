"""Keeps workload profiles across restarts. Every replica learns for itself, and the leader's are stored."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from elbowroom.backend.fleet.workloads import Profile, Workloads
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.store import workloads as stored
from elbowroom.backend.store.database import Database
from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 5.0
_SAVE_EVERY_SECONDS = 300.0
_EXPIRE_EVERY_SECONDS = 60.0
_AT_ONCE = 100
_SLICE = 10  # rows between two turns of the event loop


class WorkloadKeeper:
    def __init__(
        self, workloads: Workloads, database: Database, leadership: Leadership, clock: Callable[[], float]
    ) -> None:
        self._workloads, self._database, self._leadership, self._clock = workloads, database, leadership, clock
        self._saved: dict[str, tuple[float, int]] = {}  # updated_at and observations, as stored
        self._expired: set[str] = set()
        self._expired_at = 0.0
        self._restored = False

    async def restore(self) -> None:
        profiles = self._workloads.profiles
        for row in await self._database.run(stored.load, lane="sync"):
            try:
                profile = msgspec.json.decode(row.state, type=Profile)
            except msgspec.DecodeError as error:
                log.warning("the stored profile of %s is damaged, and will be learned anew: %s", row.name, error)
                continue
            if row.name not in profiles or profiles[row.name].observations < profile.observations:
                profiles[row.name] = profile
            self._saved[row.name] = (profile.updated_at, profile.observations)
        self._restored = True

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            if self._clock() - self._expired_at > _EXPIRE_EVERY_SECONDS:
                self._expired_at = self._clock()
                for name in self._workloads.expire(self._expired_at):
                    if self._saved.pop(name, None) and self._leadership.leading:
                        self._expired.add(name)
            try:
                if not self._restored:
                    await self.restore()
                await self.save(_SAVE_EVERY_SECONDS)
            except ElbowroomError as error:
                log.debug("cannot store workload profiles: %s", error)  # the writer says it aloud

    async def save(self, unsaved_for: float = 0.0) -> None:
        """Stores the profiles that have gone unsaved for that long, and young ones whenever they have doubled."""
        if not (self._restored and self._leadership.leading):  # a few minutes' learning must not replace a week's
            return
        if self._expired:
            await self._database.run(stored.delete, self._expired - self._workloads.profiles.keys(), lane="upkeep")
            self._expired.clear()
        rows = []
        for count, (name, profile) in enumerate(list(self._workloads.profiles.items()), 1):
            saved_at, observations = self._saved.get(name, (0.0, 0))
            if profile.updated_at > saved_at + unsaved_for or profile.observations >= max(2 * observations, 1):
                rows.append(_row(name, profile))
                if len(rows) % _SLICE == 0:
                    await asyncio.sleep(0)
            if len(rows) == _AT_ONCE:
                await self._store(rows)
                rows = []
            elif count % (10 * _AT_ONCE) == 0:
                await asyncio.sleep(0)
        if rows:
            await self._store(rows)

    async def _store(self, rows: list[stored.WorkloadRow]) -> None:
        await self._database.run(stored.save, rows, lane="upkeep")
        self._saved.update((row.name, (row.updated_at, row.observations)) for row in rows)


def _row(name: str, profile: Profile) -> stored.WorkloadRow:
    return stored.WorkloadRow(
        name=name,
        updated_at=profile.updated_at,
        observations=profile.observations,
        baseline_ipc=profile.baselines(),
        state=msgspec.json.encode(profile),
        **profile.summary(),
    )
