"""The eviction ledger, kept in the store so that the caps hold across a restart or a change of leader."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from elbowroom.backend.fleet.cluster import ClusterPod
from elbowroom.backend.oversubscription.ledger import Ledger
from elbowroom.backend.oversubscription.settings import ControllerSettings
from elbowroom.backend.store import state
from elbowroom.backend.store.database import Database
from elbowroom.v1.errors import ElbowroomError

_KEY = "evictions"
_PATIENCE_SECONDS = 5.0
_RETRY_SECONDS = 30.0


class SharedLedger:
    """Protected pods do not wait for the database: without it, the caps are kept from memory."""

    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self.ledger = Ledger()
        self._database, self._clock = database, clock
        self._unsaved = False
        self._since, self._loaded, self._retry_at = clock(), False, -math.inf

    def take_over(self) -> None:
        """Another replica may have evicted since this one last did."""
        self._since, self._loaded, self._retry_at = self._clock(), False, -math.inf

    async def is_complete(self, settings: ControllerSettings) -> bool:
        """Whether every eviction that counts against a cap is known: by the store, or since a window has passed."""
        if self._clock() >= self._retry_at:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    saved = await self._database.run(state.get, _KEY, lane="sync")
            except (ElbowroomError, TimeoutError):
                self._retry_at = self._clock() + _RETRY_SECONDS
            else:
                with contextlib.suppress(ValueError):  # another release's
                    if saved is not None:
                        self.ledger.merge(saved)
                    self._loaded = True
        self.ledger.expire(settings, self._clock())
        return self._loaded or self._clock() - self._since >= max(settings.eviction_window, settings.cooldown)

    def enter(self, pod: ClusterPod) -> None:
        self.ledger.enter(pod, self._clock())
        self._unsaved = True

    def void(self, pod: ClusterPod) -> None:
        self.ledger.void(pod)
        self._unsaved = True

    async def save(self) -> None:
        if self._unsaved and self._clock() >= self._retry_at:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._database.run(state.put, _KEY, self.ledger.encode(), lane="sync")
                self._unsaved = False
            except (ElbowroomError, TimeoutError):
                self._retry_at = self._clock() + _RETRY_SECONDS
