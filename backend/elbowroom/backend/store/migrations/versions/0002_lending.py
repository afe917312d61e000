"""Adds the table `lending`. No other table changes."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql, sqlite

from elbowroom.v1.errors import ElbowroomError

revision = "0002"
down_revision = "0001"

TIME = mysql.DATETIME(fsp=6).with_variant(sqlite.DATETIME(), "sqlite")  # type: ignore[no-untyped-call]


def upgrade() -> None:
    amounts = [
        sa.Column(f"{figure}_{unit}", sa.BigInteger, nullable=figure != "offered")
        for unit in ("cpu_millicores", "memory_bytes")
        for figure in ("offered", "held", "used", "free")
    ]
    table = sa.Table(
        "lending",
        sa.MetaData(),
        sa.Column("scope", sa.String(64), primary_key=True),
        sa.Column("name", sa.String(253), primary_key=True),
        sa.Column("time", TIME, nullable=False),
        sa.Column("pool", sa.String(253)),
        sa.Column("nodes", sa.Integer, nullable=False),
        sa.Column("lending_nodes", sa.Integer, nullable=False),
        *amounts,
        sa.Column("pending_borrowers", sa.Integer),
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_0900_bin",
    )
    table.create(op.get_bind(), checkfirst=True)  # an earlier run may have been cut off
    if [found["name"] for found in sa.inspect(op.get_bind()).get_columns("lending")] != table.columns.keys():
        raise ElbowroomError("the database already has another table named lending; rename that one")
