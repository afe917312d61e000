"""What `recommendations` and `actions` share: numbered rows that start with a time and a node, and end with inputs."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Table, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.columns import text_of_seconds


def append(connection: Connection, table: Table, rows: Sequence[msgspec.Struct]) -> None:
    fields = map(msgspec.structs.astuple, rows)
    values = [(None, text_of_seconds(time), *middle, bulk.json_text(inputs)) for time, *middle, inputs in fields]
    bulk.insert_new(connection, table, values)


def recent(
    connection: Connection, table: Table, node: str | list[str] | None, limit: int, since: float | None
) -> Sequence[Row[*tuple[Any, ...]]]:
    query = select(*table.columns.values()[1:]).order_by(table.c.time.desc(), table.c.id.desc()).limit(limit)
    if node is not None:
        query = query.where(table.c.node.in_([node] if isinstance(node, str) else node))
    if since is not None:
        query = query.where(table.c.time >= since)
    return connection.execute(query).all()
