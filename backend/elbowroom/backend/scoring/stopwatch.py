"""Times a call's steps, so that a slow one can say where its time went."""

import logging
import time

logger = logging.getLogger(__name__)


class Stopwatch:
    def __init__(self, call: str) -> None:
        self._call = call
        self._start = self._last = time.perf_counter()
        self._steps: list[tuple[str, float]] = []

    def lap(self, step: str) -> None:
        """Ends a step."""
        now = time.perf_counter()
        self._steps.append((step, now - self._last))
        self._last = now

    def stop(self, step: str, slow_ms: float) -> float:
        """Ends the last step, and returns the whole call's seconds."""
        self.lap(step)
        seconds = self._last - self._start
        if 1000 * seconds > slow_ms:
            steps = ", ".join(f"{name} {1000 * took:.1f}" for name, took in self._steps)
            logger.warning("%s took %.1f ms: %s", self._call, 1000 * seconds, steps)
        return seconds
