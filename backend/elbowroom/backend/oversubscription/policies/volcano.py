"""Volcano's `extend` policy: 60% of what is idle, over ten samples of which each weighs twice the one before.

Unlike Volcano's agent, it leaves the borrowers' own use out, so that they do not shrink their own offer.
"""

from collections.abc import Mapping
from typing import ClassVar

import msgspec

from elbowroom.backend.oversubscription.policies.base import Forecast, Policy, Terms

_SAMPLES = 10
_LABEL = "volcano.sh/oversubscription"


class VolcanoForecast(Forecast):
    idle: list[float] = msgspec.field(default_factory=list)  # oldest first

    def step(self, terms: Terms, time: float, use: float) -> float:
        offer = self.peek(terms, time, use)
        self.idle = [*self.idle[1 - _SAMPLES :], max(0.0, 1 - use)]
        return offer

    def peek(self, terms: Terms, time: float, use: float) -> float:
        total, weight = 0.0, 1
        for idle in self.idle[1 - _SAMPLES :]:
            total += weight * idle
            weight *= 2
        return terms.parameters["ratio"] * (total + weight * max(0.0, 1 - use)) / (2 * weight - 1)


class Volcano(Policy, frozen=True):
    forecast = VolcanoForecast
    summary = "a share of what protected pods left idle lately"
    default_step = 10.0
    default_watermarks = (0.8, 0.6)
    default_recovery_margins = (0.5, 0.3)  # both down to 30%
    default_parameters: ClassVar[Mapping[str, float]] = {"ratio": 0.6}

    def takes_part(self, labels: Mapping[str, str]) -> bool:
        """Volcano's own label can keep a node out, but only ours lets one in."""
        return super().takes_part(labels) and labels.get(_LABEL) != "false"
