"""Sharing the event loop: jobs that repeat in the background, and long work that lets a scheduler's call through."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from cachetools import TTLCache

from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[], Awaitable[object] | None]

_SLICE_SECONDS = 0.001
# A request takes several turns of the loop. After a bare yield it would wait out a slice at each of them.
_REST_SECONDS = 0.001
_REMINDER_SECONDS = 600


async def rest() -> None:
    """Lets waiting requests be answered."""
    await asyncio.sleep(_REST_SECONDS)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and rests whenever the caller has spent a slice of time on them."""
    until = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > until:
            await rest()
            until = time.perf_counter() + _SLICE_SECONDS


async def run_job(job: Job) -> None:
    if (waiting := job()) is not None:
        await waiting


class Jobs:
    """A job that fails is run again, and disturbs no other. A failure that several of them meet is logged once."""

    def __init__(self) -> None:
        self._jobs: list[tuple[float, Job]] = []
        self._logged: TTLCache[str, None] = TTLCache(64, _REMINDER_SECONDS)

    def add(self, *jobs: Job, every: float = 1.0) -> None:
        """Each job runs again `every` seconds after it has ended."""
        self._jobs += [(every, job) for job in jobs]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for seconds, job in self._jobs:
                tasks.create_task(self._repeat(job, seconds))

    def complain(self, error: Exception) -> None:
        if repr(error) not in self._logged:
            self._logged[repr(error)] = None
            expected = isinstance(error, ElbowroomError)
            log.warning("background work will be tried again: %s", error, exc_info=not expected)

    async def _repeat(self, job: Job, seconds: float) -> None:
        while True:
            try:
                await run_job(job)
            except Exception as error:
                self.complain(error)
            await asyncio.sleep(seconds)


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
