"""Small values by name, which one leader leaves for the next."""

from sqlalchemy import Connection, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.schema import shared_state


def get(connection: Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(select(shared_state.c.value).where(shared_state.c.name == name))
    return value


def put(connection: Connection, name: str, value: bytes) -> None:
    """Also locks the name until the transaction ends."""
    bulk.upsert(connection, shared_state, [(name, value)])
