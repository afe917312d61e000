"""A database that the released backend filled, opened by today's."""

import time

import pytest

from tests.support.backend import Backend, delivery
from tests.support.mysql import sql
from tests.support.processes import wait_for
from tests.support.tools import released


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["sqlite", "mysql"])
def test_its_history_is_whole_and_is_reported_without_made_up_zeros(engine, spawn, tmp_path, shared_mysql):
    url = shared_mysql.new_database() if engine == "mysql" else f"sqlite:///{tmp_path}/old.db"
    roots = ("agent", "backend", "proto")
    tree = released(tmp_path / "released", *roots)

    def spawn_released(name, command):
        return spawn(name, command, env={"PYTHONPATH": ":".join(str(tree / root) for root in roots)})

    spawn_released.folder = spawn.folder
    old, pods = Backend(spawn_released, database=url).start(), [{"uid": "p", "cpu_used": 1, "cpu_pressure": 0.01}]
    old.report("a", *(delivery(age, duration=300, pods=pods) for age in range(3 * 3600, 3600, -300)))
    wait_for(lambda: len(sql(url, "SELECT 1 FROM samples_5m")) == 24, "the roll-ups")
    assert old.process.terminate() == 0
    before = {table: sql(url, f"SELECT * FROM {table}") for table in ("systems", "samples", "samples_5m")}

    new = Backend(spawn, database=url).start()
    for table, rows in before.items():
        added = (None,) * (1 if table == "systems" else 5)
        assert list(map(tuple, sql(url, f"SELECT * FROM {table}"))) == [(*row, *added) for row in rows]
    report = new.json("report", "--compare-periods", "4h..2h", "2h..")
    assert (report["fleet"]["cpu"]["used"], report["fleet"]["cpu"]["requested"]) == (4, None)
    assert time.time() - report["basis"]["start"] > 3 * 3600 - 300
    for side in report["comparison"]["sides"]:
        assert side["figures"]["protected_cpu_stall_percent"] == pytest.approx(1)
        assert (side["figures"]["incidents"], side["figures"]["placements"]) == (None, None)
    old.close()
    new.close()
