"""Many rows in few statements. Rows are tuples in the table's column order, with times already as text.

This goes round SQLAlchemy's work on each row, which would be most of the cost of storing a sample.
"""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Table

from elbowroom.backend.store.columns import text_of_seconds

T = TypeVar("T")
Rows = Sequence[tuple[Any, ...]]

MAX_INTEGER = 2**63 - 1
PLAIN = re.compile(r"[A-Za-z0-9./_-]*")  # what Kubernetes names are made of, none of which SQL needs escaped

_PLAIN_ROWS = 2000  # a statement, to keep the GIL for under a millisecond at a time
_BLOB_BYTES = 2**18  # a statement, likewise
_SQLITE_ROWS = 64  # sqlite3 gives the GIL up at each statement, and then waits to get it back
_JSON_TO_SQL = bytes.maketrans(b'[]"', b"()'")


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def json_text(value: object) -> str:
    """With null for NaN and infinity, which MySQL would refuse."""
    return msgspec.json.encode(value).decode()


def insert_new(connection: Connection, table: Table, rows: Rows) -> None:
    """Skips the rows whose key is there already."""
    verb = "INSERT IGNORE" if connection.dialect.name == "mysql" else "INSERT OR IGNORE"
    _execute(connection, verb, table, rows, "")


def insert_new_plain(connection: Connection, table: Table, rows: Rows) -> None:
    """`insert_new`, many times faster, for rows whose text is known to be harmless: NOTHING IS ESCAPED."""
    if connection.dialect.name != "mysql":
        insert_new(connection, table, rows)
        return
    for chunk in chunks(rows, _PLAIN_ROWS):
        connection.exec_driver_sql(f"INSERT IGNORE INTO {_heading(table)} VALUES {_plain(chunk)}")


def upsert(
    connection: Connection, table: Table, rows: Rows, unless_older: str | None = None, future: float = math.inf
) -> None:
    """Replaces rows by key. `unless_older` names the table's last column, a time that goes back only from `future`."""
    _execute(connection, "INSERT", table, rows, _replacing(connection.dialect.name, table, unless_older, future))


def upsert_plain(
    connection: Connection, table: Table, rows: Rows, unless_older: str | None = None, future: float = math.inf
) -> None:
    """`upsert` for rows with harmless text, which is NOT ESCAPED, and any bytes in their last column but one."""
    if connection.dialect.name != "mysql":
        upsert(connection, table, rows, unless_older, future)
        return
    tail = _replacing("mysql", table, unless_older, future)
    largest = max((len(row[-2]) for row in rows), default=0)
    for chunk in chunks(rows, min(_PLAIN_ROWS, 1 + _BLOB_BYTES // (1 + largest))):
        values = _plain([(*head, msgspec.Raw(f"X'{blob.hex()}'"), last) for *head, blob, last in chunk])
        connection.exec_driver_sql(f"INSERT INTO {_heading(table)} VALUES {values} {tail}")


def _plain(rows: Rows) -> str:
    """A JSON array of arrays is a VALUES list but for its brackets, and has null for NaN."""
    return msgspec.json.encode(rows).translate(_JSON_TO_SQL)[1:-1].decode()


def _replacing(dialect: str, table: Table, unless_older: str | None, future: float) -> str:
    names = [f"`{column.name}`" for column in table.columns if not column.primary_key]
    stored = f"{table.name}.{unless_older}"
    newer = unless_older and f"excluded.{unless_older} >= {stored} OR {stored} > '{text_of_seconds(future)}'"
    if dialect == "mysql":
        # Each assignment sees those before it, which is why the column that decides must come last.
        values = [f"IF({newer}, excluded.{n}, {table.name}.{n})" if newer else f"excluded.{n}" for n in names]
        return "AS excluded ON DUPLICATE KEY UPDATE " + ", ".join(map("{} = {}".format, names, values))
    tail = "ON CONFLICT DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in names)
    return f"{tail} WHERE {newer}" if newer else tail


@functools.cache
def _heading(table: Table) -> str:
    return f"{table.name} ({', '.join(f'`{column.name}`' for column in table.columns)})"


def _execute(connection: Connection, verb: str, table: Table, rows: Rows, tail: str) -> None:
    if not rows:
        return
    head = f"{verb} INTO {_heading(table)} VALUES"
    if connection.dialect.name == "mysql":
        connection.exec_driver_sql(f"{head} ({', '.join(['%s'] * len(table.columns))}) {tail}", list(rows))
        return
    marks = f"({','.join('?' * len(table.columns))})"
    for chunk in chunks(rows, _SQLITE_ROWS):
        connection.exec_driver_sql(f"{head} {','.join([marks] * len(chunk))} {tail}", tuple(chain.from_iterable(chunk)))
