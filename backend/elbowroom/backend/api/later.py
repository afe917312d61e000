"""Thousands of small jobs a second, each put off by the same time, under one timer."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

_TICK_SECONDS = 0.05  # jobs run together, as one by one each would find the CPU's caches cold
_SLICE_SECONDS = 0.001  # between two turns of the event loop, in which a scheduler is answered


class Later:
    """Runs jobs in order, each after `seconds` and at most a tick more, unless the loop is behind."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._jobs: deque[tuple[float, Callable[[], None]]] = deque()
        self._scheduled = False

    def add(self, job: Callable[[], None]) -> None:
        self._jobs.append((time.monotonic() + self._seconds, job))
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_later(self._seconds + _TICK_SECONDS, self._run)

    def _run(self) -> None:
        jobs, began, loop = self._jobs, time.monotonic(), asyncio.get_running_loop()
        try:
            while jobs and jobs[0][0] <= began:
                jobs.popleft()[1]()
                if time.monotonic() > began + _SLICE_SECONDS:
                    break
        finally:  # the loop logs a job's failure, which must not strand the others
            if not jobs:
                self._scheduled = False
            elif jobs[0][0] <= began:
                loop.call_soon(self._run)
            else:
                loop.call_later(jobs[0][0] - began + _TICK_SECONDS, self._run)
