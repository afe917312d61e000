"""How one node's score came about."""

import math

import msgspec
import numpy as np

from elbowroom.backend.fleet.demand import Demand
from elbowroom.backend.fleet.placements import Placements
from elbowroom.backend.scoring.bandwidth import Capacity
from elbowroom.backend.scoring.inputs import Inputs
from elbowroom.backend.scoring.ranking import NodeScore, Ranking
from elbowroom.backend.scoring.scorers import SCORERS


class Part(msgspec.Struct, frozen=True):
    scorer: str
    weight: float
    score: float | None  # None when it had no say
    detail: str
    stand_in: bool = False


class JustPlaced(msgspec.Struct, frozen=True):
    pod: str  # "namespace/name"
    workload: str | None
    demand: Demand
    guessed: bool


class Explanation(msgspec.Struct, frozen=True):
    score: NodeScore
    profile: str
    summary: str
    parts: tuple[Part, ...]
    refusal: str
    bandwidth: Capacity | None
    just_placed: tuple[JustPlaced, ...]
    notes: tuple[str, ...]


def explanation(ranking: Ranking, refusal: str, placements: Placements, notes: list[str]) -> Explanation:
    """Of a ranking's only node."""
    score = ranking.nodes(np.zeros(1, np.intp))[0]
    pending = [(placements.bound, False)] + [(placements.guessed, True)] * ranking.inputs.question.guesses
    placed = tuple(
        JustPlaced(pod.full_name, pod.workload, demand, guessed)
        for load, guessed in pending
        for pod, demand in load.on(score.node)
    )
    weighed = [name for name in SCORERS if ranking.profile.weights.get(name)] if score.state == "fresh" else []
    parts = tuple(_part(ranking, name) for name in weighed)
    summary, bandwidth = _summary(score, ranking), capacity_of(ranking.inputs)
    return Explanation(score, ranking.profile_name, summary, parts, refusal, bandwidth, placed, tuple(notes))


def capacity_of(inputs: Inputs) -> Capacity | None:
    """The first node's."""
    capacity, about = float(inputs.bandwidth()[0]), inputs.about
    if math.isnan(capacity):
        return None
    if not about.share[0]:
        return Capacity(capacity, "stated")
    return Capacity(capacity, "sustained" if capacity > about.bandwidth[0] else "assumed")


def _part(ranking: Ranking, name: str) -> Part:
    scorer, weight = SCORERS[name], ranking.profile.weights[name]
    if name not in ranking.parts:
        needs = " and ".join(scorer.signals).replace("_", " ")
        why = scorer.why_skipped(ranking.inputs) if scorer.why_skipped else f"no fresh node has {needs} figures"
        return Part(name, weight, None, f"skipped: {why}")
    stand_in = any(ranking.inputs.lacks(signal)[0] for signal in scorer.signals)
    return Part(name, weight, float(ranking.parts[name][0]), scorer.describe(ranking.inputs), stand_in)


def _summary(score: NodeScore, ranking: Ranking) -> str:
    if score.state == "fresh":
        return "the weighted mean of its scorers" if ranking.parts else "no scorer has a say, so all nodes are equal"
    why = "no agent has reported for it" if score.age is None else f"its last sample is {score.age:.0f} s old"
    return f"{why}, so it gets the median score of the fresh nodes, or 50 when there are none"
