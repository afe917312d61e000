"""Fills a MySQL store with history, by copying each system's newest sample back in time."""

from elbowroom.backend.store import schema
from tests.support.mysql import sql


def seed(url, systems, count, hours_back):
    """Each of the first `systems` gets `count` samples 5 s apart, the newest `hours_back` before the one copied."""
    sql(url, "CREATE TABLE ticks (seconds INT PRIMARY KEY)")
    sql(url, "INSERT INTO ticks VALUES " + ",".join(f"({hours_back * 3600 + 5 * n})" for n in range(1, count + 1)))
    newest = sql(url, "SELECT system_id, MAX(time) FROM samples GROUP BY system_id ORDER BY 1 LIMIT :n", n=systems)
    for table in (schema.samples, schema.socket_samples):
        columns = [
            f"{c.name} - INTERVAL seconds SECOND" if c.name in ("time", "observed_at") else c.name for c in table.c
        ]
        for start in range(0, len(newest), max(1, 20_000 // count)):
            batch = newest[start : start + max(1, 20_000 // count)]
            which = " OR ".join(f"(system_id = {system} AND time = '{time}')" for system, time in batch)
            copies = f"SELECT {', '.join(columns)} FROM {table.name}, ticks WHERE {which} ORDER BY 1, 2, 3"
            sql(url, f"INSERT INTO {table.name} {copies}")
    sql(url, "DROP TABLE ticks")
    return len(newest) * count
