"""What `scores`, `explain` and `place` share: their options, and scores and demands in words."""

from collections.abc import Iterable

import click
from rich.table import Table

from elbowroom.cli import output
from elbowroom.cli.options import option
from elbowroom.v1.scoring_pb2 import NodeScore, PodDemand

NO_NODES = "no node has reported yet: start an agent, or replay a trace"
_BASES = {
    "annotation": "its annotation",
    "workload": "learned from its workload",
    "requests": "its requests",
    "default": "the default",
}

pod_option = option(
    "--pod", "pod_file", type=click.File("rb"), metavar="FILE", help="Score for this Pod, Deployment or other workload."
)
profile_option = option("--profile", default="", metavar="NAME", help="A profile other than the one schedulers get.")


def node_label(score: NodeScore) -> str:
    return score.node if score.origin in ("", "live") else f"{score.node} ({score.origin})"


def score_table(scores: Iterable[NodeScore]) -> Table:
    """A part that rests on a stand-in is named in the last column."""
    scores = list(scores)
    scorers = sorted({scorer for score in scores for scorer in score.scorers})
    rows = [
        (
            node_label(score),
            output.number(score.score, 1),
            score.state,
            *(output.number(score.scorers.get(scorer), 1) for scorer in scorers),
            _note(score),
        )
        for score in scores
    ]
    return output.table(["Node", ">Score", "State", *(f">{scorer}" for scorer in scorers), "Note"], rows)


def demand_line(demand: PodDemand) -> str:
    parts = [
        f"{demand.cpu:g} CPUs ({_BASES[demand.cpu_basis]})",
        f"{output.size(demand.memory_bytes)} ({_BASES[demand.memory_basis]})",
    ]
    if demand.HasField("memory_bytes_per_second"):
        basis = "the fleet's median for that much CPU" if demand.traffic_basis == "default" else None
        parts.append(
            f"{output.traffic(demand.memory_bytes_per_second, None)} ({basis or _BASES[demand.traffic_basis]})"
        )
    return ", ".join(parts)


def pod_line(demand: PodDemand) -> str:
    return f"Demand of {demand.workload or 'the pod'}: {demand_line(demand)}"


def _note(score: NodeScore) -> str:
    notes = [f"refused: {score.refusal}"] if score.refusal else []
    if score.state != "fresh":
        since = f"last sample {output.age(score.age)} ago" if score.HasField("age") else "no agent has reported"
        notes.append(f"neutral score: {since}")
    if score.memory_traffic_source == "estimated":
        notes.append("memory traffic is estimated")
    if score.stand_ins:
        notes.append(f"stand-in for {', '.join(score.stand_ins).replace('_', ' ')}")
    return "; ".join(notes)
