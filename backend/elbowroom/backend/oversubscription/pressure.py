"""Whether a node's total use, the borrowers' included, has stayed over the watermark."""

import math

from elbowroom.backend.oversubscription.outlook import Pair
from elbowroom.backend.oversubscription.policies.base import Policy
from elbowroom.backend.readings import Reading, Sample


def total_use(reading: Reading) -> Pair | None:
    """As shares of capacity."""
    cpu, memory = reading.cpu_used, reading.memory_used
    if cpu is None or memory is None or not reading.cpu_capacity or not reading.memory_capacity:
        return None
    return cpu / reading.cpu_capacity, memory / reading.memory_capacity


class Pressure:
    """Time passes here only as samples arrive, so a node that falls silent never runs out the clock."""

    __slots__ = ("_over_since", "_seen_at", "pressed")

    def __init__(self) -> None:
        self.pressed = (False, False)  # from long enough over the watermark until back under the recovery level
        self._over_since = [math.inf, math.inf]
        self._seen_at: float | None = None

    def observe(self, policy: Policy, sample: Sample, average: Reading, stale_after: float) -> bool:
        """Returns whether `pressed` changed."""
        before, time = self.pressed, sample.observed_at
        smooth, latest = total_use(average), total_use(sample.machine)
        gap = self._seen_at is not None and time - sample.duration - self._seen_at > stale_after
        self._seen_at = time
        if gap or smooth is None or latest is None:
            self.pressed, self._over_since = (False, False), [math.inf, math.inf]
        if smooth is not None and latest is not None:
            self.pressed = self._judge(policy, 0, smooth[0], latest[0]), self._judge(policy, 1, smooth[1], latest[1])
        return self.pressed != before

    def seconds_over(self, resource: int) -> float | None:
        """How long the resource has been over its watermark, if it is."""
        since = self._over_since[resource]
        return None if self._seen_at is None or since == math.inf else self._seen_at - since

    def _judge(self, policy: Policy, resource: int, smooth: float, latest: float) -> bool:
        terms = policy.terms[resource]
        if smooth <= terms.watermark:  # by the average, so that one quiet sample does not start the count anew
            self._over_since[resource] = math.inf
            return self.pressed[resource] and max(smooth, latest) > terms.recovery
        seconds = self.seconds_over(resource)
        if seconds is None:
            self._over_since[resource], seconds = self._seen_at or 0.0, 0.0
        return self.pressed[resource] or (latest > terms.watermark and policy.should_evict(seconds))
