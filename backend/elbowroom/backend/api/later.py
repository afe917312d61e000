"""Thousands of small jobs a second, each put off by the same time, under one timer."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

_TICK_SECONDS = 0.05  # jobs run together, as one by one each would find the CPU's caches cold
# A scheduler's request takes several turns of the event loop. Without a rest it would wait out a slice at each.
_SLICE_SECONDS, _REST_SECONDS = 0.002, 0.001
_BEHIND_SECONDS = 0.5  # from here on there is no rest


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
            elif (overdue := began - jobs[0][0]) < 0:
                loop.call_later(_TICK_SECONDS - overdue, self._run)
            else:
                loop.call_later(_REST_SECONDS if overdue < _BEHIND_SECONDS else 0, self._run)
