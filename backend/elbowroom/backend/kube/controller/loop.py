"""The controller's rounds. Only the leader acts, and only while its watch is in step with the API server."""

import asyncio
import logging
from collections.abc import Callable

import lightkube
from prometheus_client import CollectorRegistry

from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.kube.client import API_ERRORS, describe
from elbowroom.backend.kube.controller.evictor import Evictor
from elbowroom.backend.kube.controller.journal import Journal
from elbowroom.backend.kube.controller.mandate import Mandate, MandateLostError, Switch
from elbowroom.backend.kube.controller.publisher import Publisher
from elbowroom.backend.kube.controller.shared_ledger import SharedLedger
from elbowroom.backend.kube.controller.steerer import Steerer
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.oversubscription.lender import Lender
from elbowroom.backend.oversubscription.settings import ControllerSettings, Mode
from elbowroom.backend.scoring.pipeline import Pipeline
from elbowroom.backend.store.database import Database

log = logging.getLogger(__name__)

_SLICE = 500
_WAKE_SECONDS = 0.5  # how soon a new period, a new leader or rows to store are noticed


class Controller:
    def __init__(
        self,
        client: lightkube.AsyncClient,
        fleet: Fleet,
        lender: Lender,
        pipeline: Pipeline,
        neighbours: Neighbours,
        database: Database,
        settings: Callable[[], ControllerSettings],
        leadership: Leadership,
        registry: CollectorRegistry,
        clock: Callable[[], float],
    ) -> None:
        self._mandate = mandate = Mandate(fleet, lender, settings, leadership, clock)
        self._journal = journal = Journal(client, database, registry, clock)
        self._ledger = SharedLedger(database, clock)
        self._evictor = Evictor(client, mandate, journal, neighbours, self._ledger)
        self._publisher = Publisher(client, mandate, journal, self._evictor.departures)
        self._steerer = Steerer(client, mandate, journal, pipeline)
        self._modes: dict[Switch, Mode] = {}  # of the last round; empty while another replica leads
        self._failing = False

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._act())
            tasks.create_task(self._store())  # apart, so that a hung database delays no eviction

    async def act(self) -> None:
        """One round."""
        mandate = self._mandate
        self._follow_switches()
        if not mandate.holds:
            return
        try:
            if self._modes["evict"] != "off":
                await self._relieve()
            if self._modes["publish"] != "off":
                await self._publisher.sweep()
            if self._modes["steer"] != "off":
                await self._steerer.sweep()
            self._failing = False
        except MandateLostError:
            pass
        except API_ERRORS as error:
            if not self._failing:
                log.warning("the controller cannot reach the API server, and keeps trying: %s", describe(error))
            self._failing = True

    async def flush(self) -> None:
        await self._journal.flush()

    async def _act(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self.act()
            ended = loop.time()
            while (left := ended + self._mandate.settings().period - loop.time()) > 0:
                await asyncio.sleep(min(left, _WAKE_SECONDS))
                if not self._modes and self._mandate.holds:
                    break

    async def _store(self) -> None:
        while True:
            await asyncio.sleep(_WAKE_SECONDS)
            await self.flush()

    def _follow_switches(self) -> None:
        """What a dry run pretended, and what was counted under another leader, does not carry over."""
        mandate = self._mandate
        if not mandate.holds:
            self._modes = {}
            return
        if not self._modes:
            self._ledger.take_over()
        parts: dict[Switch, Publisher | Evictor | Steerer] = {
            "publish": self._publisher,
            "evict": self._evictor,
            "steer": self._steerer,
        }
        for switch, part in parts.items():
            mode = mandate.settings().mode(switch)
            if self._modes.get(switch) != mode:
                self._modes[switch] = mode
                part.reset()

    async def _relieve(self) -> None:
        self._evictor.expire()
        urgent = []
        for count, node in enumerate(list(self._mandate.cluster.nodes.values()), 1):
            if urgency := self._evictor.urgency(node):
                urgent.append((-urgency, node.name))
            if count % _SLICE == 0:
                await asyncio.sleep(0)
        for _, name in sorted(urgent):
            await self._publisher.publish(name)  # stops the offer
            await self._evictor.tend(name)
            await self._publisher.publish(name)  # takes back what an evicted pod held
            await asyncio.sleep(0)
        await self._ledger.save()
