"""Each system's oversubscription state, which only its policy can read."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.columns import text_of_seconds
from elbowroom.backend.store.schema import policy_states


class PolicyState(NamedTuple):
    system_id: int
    state: bytes
    updated_at: float


def save(connection: Connection, rows: Sequence[tuple[int, bytes]], now: float) -> None:
    updated_at = text_of_seconds(now)
    bulk.upsert(connection, policy_states, [(system_id, state, updated_at) for system_id, state in sorted(rows)])


def load(
    connection: Connection, changed_since: float | None = None, system_ids: Collection[int] | None = None
) -> list[PolicyState]:
    query = select(policy_states)
    if changed_since is not None:
        query = query.where(policy_states.c.updated_at >= changed_since)
    if system_ids is not None:
        query = query.where(policy_states.c.system_id.in_(list(system_ids)))
    return [PolicyState(*row) for row in connection.execute(query)]
