"""Adds the table `placements`, and columns at the end of `samples`, `samples_5m` and `systems`."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql, sqlite

from elbowroom.v1.errors import ElbowroomError

revision = "0004"
down_revision = "0003"

TIME = mysql.DATETIME(fsp=6).with_variant(sqlite.DATETIME(), "sqlite")  # type: ignore[no-untyped-call]
NAME, WORKLOAD, WORD = sa.String(253), sa.String(640), sa.String(64)
AMOUNTS = ("cpu_requested", "memory_requested", "cpu_allocatable", "memory_allocatable")


def upgrade() -> None:
    """Does only what is left to do, because an earlier run may have been cut off."""
    connection = op.get_bind()
    table = sa.Table(
        "placements",
        sa.MetaData(),
        sa.Column("uid", WORD, primary_key=True),
        sa.Column("time", TIME, nullable=False),
        sa.Column("node", NAME, nullable=False),
        sa.Column("pod", WORKLOAD, nullable=False),
        sa.Column("workload", WORKLOAD),
        sa.Column("score", sa.Double),
        sa.Column("best_node", NAME),
        sa.Column("best_score", sa.Double),
        sa.Column("among", WORD),
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_0900_bin",
    )
    table.create(connection, checkfirst=True)
    if [found["name"] for found in sa.inspect(connection).get_columns("placements")] != table.columns.keys():
        raise ElbowroomError("the database already has another table named placements; rename that one")
    sa.Index("placements_by_node", table.c.node, table.c.time).create(connection, checkfirst=True)
    sa.Index("placements_by_time", table.c.time).create(connection, checkfirst=True)

    # MySQL 8 and SQLite add a last column without rewriting the table, however large it is.
    allocation: dict[str, Any] = {**dict.fromkeys(AMOUNTS, sa.Double), "pool": NAME}
    for name, added in (("samples", allocation), ("samples_5m", allocation), ("systems", {"warms_policy": sa.Boolean})):
        present = {found["name"] for found in sa.inspect(connection).get_columns(name)}
        for column, kind in added.items():
            if column not in present:
                op.add_column(name, sa.Column(column, kind))

    # The history so far has no incidents or placements because none were stored, which must not pass for zero.
    if connection.scalar(sa.text("SELECT 1 FROM systems LIMIT 1")):
        connection.execute(sa.text("DELETE FROM shared_state WHERE name = 'outcomes.since'"))
        since = {"since": str(time.time()).encode()}
        connection.execute(sa.text("INSERT INTO shared_state VALUES ('outcomes.since', :since)"), since)
