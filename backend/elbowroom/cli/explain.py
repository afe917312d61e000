"""`elbowroom explain`: how a node's score and offer came about."""

from typing import IO

import click
from rich.table import Table
from rich.text import Text

from elbowroom.cli import output
from elbowroom.cli.client import TIMEOUT_SECONDS, connect
from elbowroom.cli.options import endpoint_options, json_option
from elbowroom.cli.pod_file import read_pod
from elbowroom.cli.recommend import offer_details
from elbowroom.cli.score_tables import demand_line, node_label, pod_line, pod_option, profile_option
from elbowroom.v1.endpoint import Endpoint
from elbowroom.v1.oversubscription_pb2 import GetRecommendationsRequest
from elbowroom.v1.oversubscription_pb2_grpc import OversubscriptionServiceStub
from elbowroom.v1.scoring_pb2 import ExplainScoreRequest, ExplainScoreResponse
from elbowroom.v1.scoring_pb2_grpc import ScoringServiceStub

_BANDWIDTH_BASES = {
    "stated": "as stated",
    "sustained": "the most that a machine like it has sustained",
    "assumed": "assumed from its number of CPUs; state it with the annotation elbowroom.io/memory-bandwidth",
}


@click.command()
@click.argument("node")
@pod_option
@profile_option
@endpoint_options
@json_option
def command(node: str, pod_file: IO[bytes] | None, profile: str, endpoint: Endpoint, as_json: bool) -> None:
    """Show how a node's score and offer came about: their inputs, how old those are, and each step.

    NODE is a name or a system UUID.
    """
    request = ExplainScoreRequest(node=node, pod=read_pod(pod_file) if pod_file else None, profile=profile)
    with connect(endpoint) as channel:
        told = ScoringServiceStub(channel).ExplainScore(request, metadata=endpoint.metadata(), timeout=TIMEOUT_SECONDS)
        offers = OversubscriptionServiceStub(channel).GetRecommendations(
            GetRecommendationsRequest(nodes=[told.score.node]), metadata=endpoint.metadata(), timeout=TIMEOUT_SECONDS
        )
    offer = offers.recommendations[0]
    if as_json:  # a row of `scores`, with its reasons beside it
        output.show_json(output.as_dict(told) | output.as_dict(told.score) | {"offer": output.as_dict(offer)})
    else:
        output.show(*_score_details(told), "", *offer_details(offer))


def _score_details(told: ExplainScoreResponse) -> list[Table | Text | str]:
    score = told.score
    age = f", last sample {output.age(score.age)} ago" if score.HasField("age") else ""
    parts: list[Table | Text | str] = [
        output.plain(f"{node_label(score)}: {score.state}{age}", "bold"),
        output.plain(f"Score: {score.score:.1f} in the profile {told.profile}: {told.summary}", "bold"),
    ]
    rows = [
        (
            part.scorer,
            f"{part.weight:g}",
            output.number(part.score if part.HasField("score") else None, 1),
            part.detail + " (stand-in from the fleet's median)" * part.stand_in,
        )
        for part in told.parts
    ]
    parts += [output.table(["Scorer", ">Weight", ">Score", "Why"], rows)] if rows else []
    parts += [f"Refused: {score.refusal}"] if score.refusal else []
    parts += [pod_line(told.demand)] if told.HasField("demand") else []
    own = [part.scorer for part in told.parts if part.HasField("score") and not part.stand_in]
    if "memory-bandwidth" in own and told.bandwidth_basis:
        capacity = output.traffic(told.bandwidth_capacity, None)
        parts.append(f"Memory bandwidth: {capacity}, {_BANDWIDTH_BASES[told.bandwidth_basis]}")
    parts += [f"Note: {note}" for note in told.notes]
    placed = [
        (each.pod, "advised, not seen bound" if each.guessed else "bound", demand_line(each.demand))
        for each in told.just_placed
    ]
    return parts + ([output.table(["Just placed", "How", "Counted as"], placed)] if placed else [])
