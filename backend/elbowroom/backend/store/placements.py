"""The record of where pods were bound."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from sqlalchemy import Connection

from elbowroom.backend.store import bulk
from elbowroom.backend.store.columns import text_of_seconds
from elbowroom.backend.store.schema import placements


class PlacementRow(msgspec.Struct, frozen=True, gc=False):
    uid: str
    time: float
    node: str
    pod: str
    workload: str | None
    score: float | None = None
    best_node: str | None = None
    best_score: float | None = None
    among: Literal["candidates", "fleet"] | None = None  # the nodes of which that one was the best


def save(connection: Connection, rows: Sequence[PlacementRow]) -> None:
    """The replica that the scheduler asked knows the candidates, so its row replaces the leader's."""
    values = [(uid, text_of_seconds(time), *rest) for uid, time, *rest in map(msgspec.structs.astuple, rows)]
    bulk.insert_new(connection, placements, [row for row in values if row[-1] != "candidates"])
    bulk.upsert(connection, placements, [row for row in values if row[-1] == "candidates"])
