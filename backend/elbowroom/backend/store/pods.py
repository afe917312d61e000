"""Storing what pods used."""

import operator
import re
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from elbowroom.backend.pod_readings import PodReading
from elbowroom.backend.store import bulk, schema
from elbowroom.backend.store.columns import text_of_micros, text_of_seconds

_PLAIN = re.compile(r"[A-Za-z0-9./_-]*")  # what Kubernetes names are made of, none of which SQL needs escaped


class PodRow(msgspec.Struct, frozen=True, gc=False):
    system_id: int
    time_us: int
    observed_at: float
    duration: float
    reading: PodReading
    namespace: str | None = None  # these four are known only where a cluster is watched
    name: str | None = None
    workload: str | None = None
    borrower: bool | None = None


def insert(connection: Connection, rows: Sequence[PodRow]) -> None:
    """A repeat changes nothing."""
    values = []
    moment, time, observed_at = None, "", ""
    for row in rows:
        if moment != (row.time_us, row.observed_at):  # a node's pods come together
            moment = (row.time_us, row.observed_at)
            time, observed_at = text_of_micros(row.time_us), text_of_seconds(row.observed_at)
        uid, *signals = msgspec.structs.astuple(row.reading)
        names = (row.namespace, row.name, row.workload, row.borrower)
        values.append((row.system_id, time, uid, observed_at, row.duration, *names, *signals))
    values.sort(key=operator.itemgetter(0, 1, 2))  # InnoDB fills its pages only when keys come in order
    texts = "".join([text for row in rows for text in _texts(row) if text])
    (bulk.insert_new_plain if _PLAIN.fullmatch(texts) else bulk.insert_new)(connection, schema.pod_samples, values)


def _texts(row: PodRow) -> tuple[str | None, ...]:
    return row.reading.uid, row.reading.memory_traffic_source, row.namespace, row.name, row.workload
