"""Keeps the policies' state and the offers' changes in the store. The leader writes them, and followers read."""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable

from elbowroom.backend.fleet.system import System
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.oversubscription.lender import Lender
from elbowroom.backend.oversubscription.offer import Offer
from elbowroom.backend.store import policy_states, recommendations
from elbowroom.backend.store.database import Database
from elbowroom.backend.store.recommendations import RecommendationRow
from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_BATCH, _CHECKED = 250, 100  # states and offers in one round, which bounds its cost whatever the fleet's size
_SLICE = 5  # between two turns of the event loop
_REST_SECONDS = 0.001
_OVERLAP_SECONDS = 5.0  # for a save that committed late
_RISE_SECONDS = 60.0  # a rise is recorded no sooner after the last row, so that a restless node fills no table


class OfferKeeper:
    def __init__(self, lender: Lender, database: Database, leadership: Leadership, clock: Callable[[], float]) -> None:
        self._lender, self._database, self._leadership, self._clock = lender, database, leadership, clock
        self._fleet = lender.fleet
        self._restored: dict[int, System] = {}  # a system's saved state is read before any is written over it
        self._unrestored: set[System] = set()
        self._cursor: float | None = None
        self._was_leading = False
        self._recorded: dict[str, tuple[float, str, tuple[int, int]]] = {}  # time, policy, amounts
        self._to_check: list[str] = []
        self._fleet.node_listeners.append(self._node_changed)
        self._fleet.forget_listeners.append(self._forget)

    async def restore(self) -> None:
        """Loads the state of the fleet's systems. What an outage keeps it from now, `run` makes up for."""
        self._unrestored.update(self._fleet.nodes.values())
        try:
            await self._restore()
        except ElbowroomError as error:
            log.warning("offers start without their history for now: %s", error)

    async def run(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            try:
                await self.keep()
                failing = False
            except ElbowroomError as error:
                if not failing:
                    log.warning("offers are served, but their state is not being saved: %s", error)
                failing = True

    async def keep(self) -> None:
        """One round."""
        leading = self._leadership.leading
        await self._restore()
        if not (leading and self._was_leading):  # a new leader takes the old one's last word
            await self._follow()
            self._recorded.clear()
        self._was_leading = leading
        await self._save()
        if self._leadership.leading:
            await self._record_changes()

    def _node_changed(self, name: str) -> None:
        system = self._fleet.nodes.get(name)
        if system is None:
            self._recorded.pop(name, None)
        elif not self._is_restored(system):
            self._unrestored.add(system)

    def _forget(self, system: System) -> None:
        self._unrestored.discard(system)
        if self._is_restored(system):
            del self._restored[system.id or 0]

    def _is_restored(self, system: System) -> bool:
        return self._restored.get(system.id or 0) is system

    async def _restore(self) -> None:
        waiting = [system for system in self._unrestored if system.id is not None]
        for start in range(0, len(waiting), _BATCH):
            systems = {system.id: system for system in waiting[start : start + _BATCH] if system.id is not None}
            rows = await self._database.run(policy_states.load, None, list(systems), lane="sync")
            systems = {key: system for key, system in systems.items() if system.id == key}  # not forgotten meanwhile
            for row in rows:
                if row.system_id in systems:
                    self._lender.adopt(systems[row.system_id], row.state)
            self._restored |= systems
            self._unrestored.difference_update(systems.values())

    async def _follow(self) -> None:
        since = self._cursor and self._cursor - _OVERLAP_SECONDS
        rows = await self._database.run(policy_states.load, since, lane="sync")
        for count, row in enumerate(rows, 1):
            if system := self._restored.get(row.system_id):
                self._lender.adopt(system, row.state)
            if count % _SLICE == 0:
                await asyncio.sleep(0)
        # Rows carry their writer's clock. One that runs ahead must not make the next leader's look old.
        self._cursor = min(self._clock(), max((row.updated_at for row in rows), default=self._cursor or 1.0))

    async def _save(self) -> None:
        unsaved = self._lender.unsaved
        if not self._leadership.leading:
            unsaved.difference_update([system for system in unsaved if system.is_live])
        systems = list(itertools.islice(filter(self._is_restored, unsaved), _BATCH))
        unsaved.difference_update(systems)
        rows = [(system.id, state) for system in systems if system.id and (state := self._lender.state_of(system))]
        try:
            if rows:
                await self._database.run(policy_states.save, rows, self._clock(), lane="upkeep")
        except ElbowroomError:
            unsaved.update(system for system in systems if system.id is not None)
            raise

    async def _record_changes(self) -> None:
        self._to_check = self._to_check or list(self._fleet.nodes)
        names, self._to_check = self._to_check[:_CHECKED], self._to_check[_CHECKED:]
        rows = []
        for count, name in enumerate(names, 1):
            system = self._fleet.nodes.get(name)
            if system is not None and self._is_restored(system):
                offer, now = self._lender.offer(name), self._clock()
                if self._has_changed(offer, now):
                    rows.append(
                        RecommendationRow(
                            now, name, system.id, offer.policy, *offer.amounts, offer.reason, offer.inputs
                        )
                    )
            if count % _SLICE == 0:
                await asyncio.sleep(_REST_SECONDS)
        if rows:
            await self._database.run(recommendations.insert, rows, lane="upkeep")
        self._recorded |= {row.node: (row.time, row.policy, (row.cpu_millicores, row.memory_bytes)) for row in rows}

    def _has_changed(self, offer: Offer, now: float) -> bool:
        recorded_at, name, amounts = self._recorded.get(offer.node, (-math.inf, "", (0, 0)))
        if name != offer.policy:
            return offer.state == "fresh" or bool(name)
        policy = self._lender.policy(offer.node)
        may_rise = now - recorded_at >= min(_RISE_SECONDS, policy.terms[0].step)
        pairs = zip(amounts, offer.amounts, strict=True)
        return any(policy.worth_publishing(old, new) and (new < old or may_rise) for old, new in pairs)
