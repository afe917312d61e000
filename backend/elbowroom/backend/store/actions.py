"""The record of what the controller did, or would have done."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection

from elbowroom.backend.store import journal
from elbowroom.backend.store.schema import actions


class ActionRow(msgspec.Struct, frozen=True):
    time: float
    node: str
    action: str
    dry_run: bool
    outcome: str
    target: str | None  # a pod as namespace/name, or the key of a taint
    reason: str
    inputs: dict[str, Any] = {}


def insert(connection: Connection, rows: Sequence[ActionRow]) -> None:
    journal.append(connection, actions, rows)


def recent(
    connection: Connection, node: str | None = None, limit: int = 100, since: float | None = None
) -> list[ActionRow]:
    """Newest first."""
    return [ActionRow(*row) for row in journal.recent(connection, actions, node, limit, since)]
