"""Pins MySQL's plans on the large tables.

Its statistics lag behind a table that is filling or being emptied, and it then scans a system's whole history, or
deletes by a table scan that waits on the rows ingest is writing. SQLite goes by the indexes alone, and needs no hints.
"""

from typing import TypeVar

from sqlalchemy.sql.selectable import HasPrefixes

S = TypeVar("S", bound=HasPrefixes)

BY_OBSERVATION = "samples_by_observation"


def using(statement: S, **indexes: str) -> S:
    """Names the index for each table, in the order in which they are to be joined."""
    hints = [f"INDEX({table} {index})" for table, index in indexes.items()]
    order = f" JOIN_ORDER({', '.join(indexes)})" if len(indexes) > 1 else ""
    return statement.prefix_with(f"/*+ {' '.join(hints)}{order} */", dialect="mysql")
