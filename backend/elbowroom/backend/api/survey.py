"""A walk over the whole fleet for the views that show all of it, in slices between which a scheduler is answered."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import msgspec
import numpy as np

from elbowroom.backend.fleet.fleet import State
from elbowroom.backend.fleet.system import System
from elbowroom.backend.parts import Parts
from elbowroom.backend.readings import Reading
from elbowroom.backend.scoring.ranking import Ranking
from elbowroom.backend.sources import Origin
from elbowroom.backend.units import TrafficSource

T = TypeVar("T")

_SLICE_SECONDS = 0.001
# A request takes several turns of the loop. After a bare yield it would wait out a slice at each of them.
_REST_SECONDS = 0.001
_NO_READING = Reading()


class Bus(msgspec.Struct, frozen=True, gc=False):
    """The sockets that a node runs on, which for a guest are its host's."""

    traffic: float | None = None
    source: TrafficSource | None = None
    share: float | None = None  # the busiest socket's, of its capacity
    capacity_stated: bool = False
    ipc: float | None = None


class Standing(msgspec.Struct, frozen=True, gc=False):
    """A node or a hypervisor. Only a fresh one has a reading and a bus: an old value must not pass for the present."""

    name: str
    system: System | None
    state: State
    origin: Origin | None
    age: float | None
    reading: Reading = _NO_READING
    bus: Bus = Bus()
    hypervisor: bool = False
    score: float | None = None  # what a scheduler is told, which is the fleet's median unless the node is fresh
    stand_ins: tuple[str, ...] = ()
    offer_millicores: int | None = None
    offer_bytes: int | None = None


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The time that the consumer takes counts towards a slice."""
    until = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > until:
            await asyncio.sleep(_REST_SECONDS)
            until = time.perf_counter() + _SLICE_SECONDS


class Shared(Generic[T]):
    """One costly answer for all who ask, made by one of them at a time."""

    def __init__(self, make: Callable[[], Awaitable[T]]) -> None:
        self._make, self._turn = make, asyncio.Lock()
        self._latest: tuple[float, T] | None = None

    async def get(self, max_age: float = 0.0) -> T:
        oldest = time.monotonic() - max_age
        async with self._turn:
            if self._latest is None or self._latest[0] < oldest:
                self._latest = None  # so that two are never held
                self._latest = time.monotonic(), await self._make()
            return self._latest[1]


async def survey(parts: Parts) -> AsyncIterator[Standing]:
    """Every node by name, and then the hypervisors."""
    ranking = parts.pipeline.rank(guesses=False)
    await asyncio.sleep(_REST_SECONDS)
    async for standing in paced(standings(parts, ranking)):
        yield standing
    async for system in paced([each for each in parts.fleet.systems.values() if not each.source.is_node]):
        yield hypervisor(parts, system)


def standings(parts: Parts, ranking: Ranking) -> Iterator[Standing]:
    nodes, offer_of = parts.fleet.nodes, parts.lender.offer
    for score, bus in zip(ranking.nodes(np.arange(len(ranking.names))), _buses(ranking), strict=True):
        name, fresh = score.node, score.state == "fresh"
        system = nodes.get(name)
        yield Standing(
            name,
            system,
            score.state,
            score.origin,
            score.age,
            system.average if system and fresh else _NO_READING,
            bus if fresh else Bus(),
            False,
            score.score,
            score.stand_ins,
            *(offer_of(name).amounts if system else (None, None)),
        )


def hypervisor(parts: Parts, system: System) -> Standing:
    now = parts.clock()
    state, age = parts.fleet.state(system, now), max(0.0, now - system.observed_at) if system.sample else None
    reading = system.average if state == "fresh" else _NO_READING
    bus = Bus(reading.memory_bytes_per_second, reading.memory_traffic_source, ipc=reading.ipc)
    return Standing(system.name, system, state, system.source.origin, age, reading, bus, hypervisor=True)


def _buses(ranking: Ranking) -> Iterator[Bus]:
    bus, about = ranking.inputs.bus, ranking.inputs.about
    shares = bus.worst_traffic / ranking.inputs.bandwidth()
    columns: Sequence[list[float]] = [
        each.tolist() for each in (bus.traffic, bus.estimated, shares, about.share, bus.ipc)
    ]
    for traffic, estimated, share, guessed, ipc in zip(*columns, strict=True):
        if math.isnan(traffic):
            yield Bus(ipc=_known(ipc))
        else:
            yield Bus(traffic, "estimated" if estimated else "measured", _known(share), not guessed, _known(ipc))


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
