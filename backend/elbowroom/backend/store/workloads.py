"""What workloads were learned to use."""

from collections.abc import Iterable, Sequence

import msgspec
from sqlalchemy import Connection, select

from elbowroom.backend.store import bulk
from elbowroom.backend.store.columns import text_of_seconds
from elbowroom.backend.store.schema import workloads
from elbowroom.v1.limits import MAX_WORKLOAD_LENGTH


class WorkloadRow(msgspec.Struct, frozen=True, gc=False):
    name: str
    updated_at: float
    observations: int
    cpu_typical: float | None
    cpu_high: float | None
    memory_typical: float | None
    memory_high: float | None
    traffic_typical: float | None
    traffic_high: float | None
    baseline_ipc: dict[str, float]  # by CPU model
    state: bytes  # the learner's own


def save(connection: Connection, rows: Sequence[WorkloadRow]) -> None:
    values = []
    for row in rows:
        name, updated_at, *numbers, baseline_ipc, state = msgspec.structs.astuple(row)
        # An owner's kind and name are whatever a pod says. One that cannot be stored must not cost the others.
        if len(name) <= MAX_WORKLOAD_LENGTH:
            values.append((name, text_of_seconds(updated_at), *numbers, bulk.json_text(baseline_ipc), state))
    bulk.upsert(connection, workloads, values)


def load(connection: Connection) -> list[WorkloadRow]:
    return [WorkloadRow(*row) for row in connection.execute(select(workloads))]


def delete(connection: Connection, names: Iterable[str]) -> None:
    for chunk in bulk.chunks(list(names), 500):
        connection.execute(workloads.delete().where(workloads.c.name.in_(chunk)))
