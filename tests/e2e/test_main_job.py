"""This machine's counters become a stored sample, a score and an offer."""

import psutil
import pytest

from tests.support.cgroups import BUSY
from tests.support.hosts import CPUS
from tests.support.mysql import sql
from tests.support.processes import ELBOWROOM, cli_json, wait_for

pytestmark = pytest.mark.alone


def test_this_machine_is_stored_scored_and_still_there_after_a_restart(start_backend, database_url, spawn, tmp_path):
    backend = start_backend(database=database_url)
    options = ["--backend", backend.address, "--node-name", "this", "--interval", 0.25, "--state-dir", tmp_path]
    agent = spawn("agent", [*ELBOWROOM, "agent", *options])
    doctor = cli_json("doctor", "--node-name", "this")
    uuid = doctor["identity"]["system_uuid"]

    query = "SELECT id, num_sockets, num_cores FROM systems WHERE uuid = :uuid"
    [row] = wait_for(lambda: sql(database_url, query, uuid=uuid))
    assert row == (1, doctor["topology"]["sockets"], psutil.cpu_count(logical=False))

    def now():
        return backend.json("scores")[0]["score"], backend.json("recommend")[0]["cpu_millicores"]

    quiet = wait_for(lambda: (seen := now())[0] > 80 and seen[1] > 0 and seen, "the machine to be quiet", timeout=120)
    loops = [spawn("busy", ["taskset", "-c", cpu, *BUSY]) for cpu in CPUS]
    wait_for(lambda: (seen := now())[0] < quiet[0] - 10 and seen[1] < quiet[1], "the score and the offer to fall")
    for loop in loops:
        loop.kill()

    agent.kill()
    stored = sql(database_url, "SELECT time, cpu_used FROM samples")
    backend.process.kill()
    backend.start()
    assert [(each["system_uuid"], each["state"]) for each in backend.json("scores")] == [(uuid, "fresh")]
    assert set(stored) <= set(sql(database_url, "SELECT time, cpu_used FROM samples"))
    [(node, memory, ipc)] = sql(database_url, "SELECT node, memory_capacity, ipc FROM node_overview")
    assert (node, memory) == ("this", psutil.virtual_memory().total)
    assert (ipc is None) == (doctor["reading"]["ipc"] is None)
