"""The record of offers, one row a change."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection

from elbowroom.backend.store import journal
from elbowroom.backend.store.schema import recommendations


class RecommendationRow(msgspec.Struct, frozen=True):
    time: float
    node: str
    system_id: int | None
    policy: str
    cpu_millicores: int
    memory_bytes: int
    reason: str
    inputs: dict[str, Any] = {}


def insert(connection: Connection, rows: Sequence[RecommendationRow]) -> None:
    journal.append(connection, recommendations, rows)


def recent(
    connection: Connection, node: str | None = None, limit: int = 100, since: float | None = None
) -> list[RecommendationRow]:
    """Newest first."""
    return [RecommendationRow(*row) for row in journal.recent(connection, recommendations, node, limit, since)]
