"""Adds the tables `incidents` and `interference`, and three columns at the end of `pod_samples`."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql, sqlite

from elbowroom.v1.errors import ElbowroomError

revision = "0003"
down_revision = "0002"

TIME = mysql.DATETIME(fsp=6).with_variant(sqlite.DATETIME(), "sqlite")  # type: ignore[no-untyped-call]
NAME, WORKLOAD, WORD = sa.String(253), sa.String(640), sa.String(64)


def required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def create(name: str, *columns: sa.Column[Any], **indexes: str) -> None:
    """Does only what is left to do, because an earlier run may have been cut off."""
    options: Any = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_0900_bin"}
    table, connection = sa.Table(name, sa.MetaData(), *columns, **options), op.get_bind()
    table.create(connection, checkfirst=True)
    if [found["name"] for found in sa.inspect(connection).get_columns(name)][: len(columns)] != table.columns.keys():
        raise ElbowroomError(f"the database already has another table named {name}; rename that one")
    for index, names in indexes.items():
        sa.Index(f"{name}_{index}", *(table.c[part] for part in names.split())).create(connection, checkfirst=True)


def upgrade() -> None:
    create(
        "incidents",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *required(node=NAME, origin=WORD, uid=WORD, pod=WORKLOAD),
        sa.Column("workload", WORKLOAD),
        *required(symptom=WORD, started_at=TIME, ended_at=TIME, slowdown=sa.Double, evidence=sa.Text, suspects=sa.JSON),
        by_node="node ended_at",
        by_end="ended_at",
    )
    create(
        "interference",
        sa.Column("workload", WORKLOAD, primary_key=True),
        *required(updated_at=TIME),
        *(sa.Column(name, sa.Double) for name in ("sensitivity", "sensitivity_error", "harm", "harm_error")),
        *required(readings=sa.Integer, replayed_readings=sa.Integer),
    )
    # MySQL 8 and SQLite add a last column without rewriting the table, however large it is.
    present = {found["name"] for found in sa.inspect(op.get_bind()).get_columns("pod_samples")}
    added: dict[str, Any] = {"cpu_requested": sa.Double, "memory_requested": sa.Double, "release_id": WORD}
    for name, kind in added.items():
        if name not in present:
            op.add_column("pod_samples", sa.Column(name, kind))
