"""Small values by name, which one leader leaves for the next."""

import itertools

from sqlalchemy import Connection, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.schema import shared_state


def get(connection: Connection, name: str) -> bytes | None:
    value: bytes | None = connection.scalar(select(shared_state.c.value).where(shared_state.c.name == name))
    return value


def get_numbered(connection: Connection, name: str) -> list[bytes]:
    """The values of name.0, name.1 and so on, up to an empty one. One statement sees them all as of one commit."""
    rows = connection.execute(select(shared_state).where(shared_state.c.name.startswith(f"{name}.")))
    values = {row.name: row.value for row in rows}
    return list(itertools.takewhile(bool, (values.get(f"{name}.{number}", b"") for number in itertools.count())))


def put(connection: Connection, name: str, value: bytes) -> None:
    """Also locks the name until the transaction ends."""
    bulk.upsert(connection, shared_state, [(name, value)])
