"""From what was counted and what must have been, to a verdict. Nothing here measures."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["agrees", "disagrees", "cannot be judged"]
_MOST_DOUBT = 0.25  # of the expected count; with more, an error of a half could pass
_STEADY = 0.01


class Trial(NamedTuple):
    """One run of one phase of the load."""

    expected: float
    counted: float  # with other load taken off
    other_load: float = 0.0  # what was taken off
    doubt: float = 0.0  # by how much that may be wrong


@dataclass(frozen=True, slots=True)
class Check:
    quantity: str
    verdict: Verdict
    reason: str
    phase: str | None = None
    ratio: float | None = None  # counted over expected, in the median trial
    allowed: tuple[float, float] | None = None
    trials: tuple[Trial, ...] = ()


def judge(quantity: str, phase: str, trials: Sequence[Trial], allowed: tuple[float, float]) -> Check:
    """A counter disagrees only if every trial is out of range on the same side, by more than other load explains."""
    low, high = allowed
    ratios = [each.counted / each.expected for each in trials]
    doubts = [each.doubt / each.expected for each in trials]
    ratio, doubt = statistics.median(ratios), statistics.median(doubts)
    others = statistics.median(each.other_load / each.expected for each in trials)
    # Other load may have given way to this one on a full bus. Not so if the counter's rate did not move at all.
    stood_still = all(abs(each.counted) <= _STEADY * each.other_load for each in trials)
    gave_way = 0.0 if stood_still else others

    verdict: Verdict = "disagrees"
    if all(each - margin > high for each, margin in zip(ratios, doubts, strict=True)):
        reason = f"it counted {ratio:.3g} times what the load did"
    elif all(each + margin + gave_way < low for each, margin in zip(ratios, doubts, strict=True)):
        reason = f"it counted {max(ratio, 0):.0%} of what the load did"
        reason += ": its rate is the same with the load and without" if stood_still and others else ""
    elif low <= ratio <= high and doubt <= _MOST_DOUBT:
        verdict, reason = "agrees", f"it counted {ratio:.0%} of what the load did"
    elif others > _STEADY or doubt > _MOST_DOUBT:
        verdict = "cannot be judged"
        reason = f"other load counts {others:.0%} as much as this one, give or take {doubt:.0%}; try when it is quieter"
    else:
        verdict, reason = "cannot be judged", f"the trials differ, from {min(ratios):.0%} to {max(ratios):.0%}"
    return Check(quantity, verdict, reason, phase, ratio, allowed, tuple(trials))


def worst(checks: Sequence[Check]) -> Check:
    return min(checks, key=lambda check: ("disagrees", "cannot be judged", "agrees").index(check.verdict))
