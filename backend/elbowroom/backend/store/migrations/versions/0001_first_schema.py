"""The first schema. Nothing here is imported from the product, so that it stays what it was when released."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql, sqlite

from elbowroom.v1.errors import ElbowroomError

revision = "0001"
down_revision = None

SIGNALS = """cpu_capacity cpu_used cpu_stolen memory_capacity memory_used cpu_borrowed memory_borrowed cpu_pressure
    memory_pressure io_pressure instructions_per_second cycles_per_second ipc l3_misses_per_second
    memory_read_bytes_per_second memory_write_bytes_per_second memory_bytes_per_second counter_coverage"""
POD_SIGNALS = """cpu_used memory_used cpu_throttled cpu_pressure memory_pressure io_pressure instructions_per_second
    cycles_per_second ipc l3_misses_per_second memory_bytes_per_second counter_coverage"""

TIME = mysql.DATETIME(fsp=6).with_variant(sqlite.DATETIME(), "sqlite")  # type: ignore[no-untyped-call]
BLOB = sa.LargeBinary().with_variant(mysql.MEDIUMBLOB, "mysql")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INT, BIG, DOUBLE, TEXT, JSON, BOOL = sa.Integer, sa.BigInteger, sa.Double, sa.Text, sa.JSON, sa.Boolean
NAME, WORKLOAD, WORD = sa.String(253), sa.String(640), sa.String(64)

# The replica's word on which sample is the present comes first, since a backlog must never pass for it.
OVERVIEW = """VIEW node_overview AS
SELECT n.name AS node, y.uuid AS system_uuid, y.id AS system_id, y.origin,
    y.num_sockets, y.num_cores, y.num_logical_cpus, y.cpu_model,
    s.time, s.observed_at, s.duration, {signals}, s.memory_traffic_source
FROM nodes n
JOIN systems y ON y.id = n.system_id
LEFT JOIN latest_samples l ON l.system_id = y.id
LEFT JOIN samples s ON s.system_id = y.id AND s.time = COALESCE(
    (SELECT p.time FROM samples p WHERE p.system_id = y.id AND p.time = l.time),
    (SELECT p.time FROM samples p {index} WHERE p.system_id = y.id
     ORDER BY p.system_id DESC, p.observed_at DESC LIMIT 1))"""


def key(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name, kind in columns.items()]


def serial(kind: Any) -> list[sa.Column[Any]]:
    return [sa.Column("id", kind, primary_key=True)]


def required(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in columns.items()]


def optional(**columns: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in columns.items()]


def numbers(names: str, suffix: str = "") -> list[sa.Column[Any]]:
    return [sa.Column(name + suffix, DOUBLE) for name in names.split()]


def reading(names: str) -> list[sa.Column[Any]]:
    return numbers(names) + optional(memory_traffic_source=sa.String(9))


def create(name: str, *groups: list[sa.Column[Any]], unique: tuple[str, ...] = (), **indexes: str) -> None:
    """Does only what is left to do, because an earlier run may have been cut off."""
    columns = [column for group in groups for column in group]
    numbered = columns[0].autoincrement == "auto"
    table = sa.Table(
        name,
        sa.MetaData(),
        *columns,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_0900_bin",  # exact: neither case, accents nor trailing spaces are ignored
        sqlite_autoincrement=numbered,  # so that no id is ever used twice
        sqlite_with_rowid=numbered or any(column.type is BLOB for column in columns),
    )
    connection = op.get_bind()
    table.create(connection, checkfirst=True)
    if [found["name"] for found in sa.inspect(connection).get_columns(name)][: len(columns)] != table.columns.keys():
        raise ElbowroomError(f"the database already has another table named {name}; give elbowroom one of its own")
    for index, names in indexes.items():
        parts = [table.c[part] for part in names.split()]
        sa.Index(f"{name}_{index}", *parts, unique=index in unique).create(connection, checkfirst=True)


def upgrade() -> None:
    create_identity()
    create_history()
    create_decisions()
    create_private()
    signals = ", ".join(f"s.{name}" for name in SIGNALS.split())
    if op.get_bind().dialect.name == "mysql":
        view = OVERVIEW.format(signals=signals, index="FORCE INDEX (samples_by_observation)")
        op.execute(f"CREATE OR REPLACE SQL SECURITY INVOKER {view}")  # still works if restored for another user
    else:
        op.execute("DROP VIEW IF EXISTS node_overview")
        op.execute(f"CREATE {OVERVIEW.format(signals=signals, index='')}")


def create_identity() -> None:
    create(
        "systems",
        serial(INT),
        required(uuid=WORD, claimed_uuid=WORD, name=NAME, is_node=BOOL, origin=WORD),
        required(identity_source=TEXT, agent_version=TEXT),
        optional(num_sockets=BIG, num_cores=BIG, num_logical_cpus=BIG, num_numa_nodes=BIG, num_l3_instances=BIG),
        optional(threads_per_core=BIG, l3_bytes=BIG, memory_bytes=BIG, cpu_model=TEXT),
        required(core_types=JSON, capabilities=JSON, first_seen=TIME, updated_at=TIME),
        optional(departed_at=TIME),
        unique=("by_uuid", "by_claim"),
        by_uuid="uuid",
        by_claim="name claimed_uuid",
        by_update="updated_at",
    )
    create("nodes", key(name=NAME), required(system_id=INT))


def create_history() -> None:
    create(
        "samples",
        key(system_id=INT, time=TIME),
        required(observed_at=TIME, duration=DOUBLE),
        reading(SIGNALS),
        by_observation="system_id observed_at",
    )
    create("socket_samples", key(system_id=INT, time=TIME, socket=INT), reading(SIGNALS))
    for name, socket in (("samples_5m", key()), ("socket_samples_5m", key(socket=INT))):
        create(
            name,
            key(system_id=INT, time=TIME) + socket,
            required(sealed=BOOL, sample_count=INT, duration=DOUBLE),
            reading(SIGNALS),
            numbers(SIGNALS, "_peak"),
            by_time="time",
        )
    create(
        "pod_samples",
        key(system_id=INT, time=TIME, uid=NAME),
        required(observed_at=TIME, duration=DOUBLE),
        optional(namespace=NAME, name=NAME, workload=WORKLOAD, borrower=BOOL),
        reading(POD_SIGNALS),
        by_observation="observed_at",
    )
    create(
        "workloads",
        key(name=WORKLOAD),
        required(updated_at=TIME, observations=BIG),
        numbers("cpu_typical cpu_high memory_typical memory_high traffic_typical traffic_high"),
        required(baseline_ipc=JSON, state=BLOB),
        by_update="updated_at",
    )


def create_decisions() -> None:
    create(
        "recommendations",
        serial(SERIAL),
        required(time=TIME, node=NAME),
        optional(system_id=INT),
        required(policy=WORD, cpu_millicores=BIG, memory_bytes=BIG, reason=TEXT, inputs=JSON),
        by_node="node time",
        by_time="time",
    )
    create(
        "actions",
        serial(SERIAL),
        required(time=TIME, node=NAME, action=WORD, dry_run=BOOL, outcome=WORD),
        optional(target=WORKLOAD),
        required(reason=TEXT, inputs=JSON),
        by_node="node time",
        by_time="time",
    )


def create_private() -> None:
    create(
        "latest_samples",
        key(system_id=INT),
        required(writer=BIG, sequence=BIG, time=TIME),
        optional(dropped_samples=BIG),
        required(sample=BLOB, observed_at=TIME),
    )
    create("latest_pods", key(system_id=INT), required(writer=BIG, sequence=BIG, pods=BLOB, observed_at=TIME))
    create("writers", key(id=BIG), required(sequence=BIG))
    create("rollup_queue", serial(SERIAL), required(due_at=TIME, buckets=BLOB), by_due="due_at")
    create(
        "expired_samples",
        key(system_id=INT, last_time=TIME),
        required(first_time=TIME, observed_at=TIME, times=BLOB),
        by_observation="observed_at",
    )
    create("policy_states", key(system_id=INT), required(state=BLOB, updated_at=TIME), by_update="updated_at")
    create("shared_state", key(name=NAME), required(value=BLOB))
