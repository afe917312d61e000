"""A real agent, a real backend and a real database."""

import statistics

import pytest

from tests.support.hosts import CHANNEL_BYTES_PER_SECOND, CPUS, Host, need_perf_events, need_python_perf
from tests.support.mysql import sql
from tests.support.processes import wait_for

pytestmark = pytest.mark.alone

COLUMNS = "memory_read_bytes_per_second, memory_write_bytes_per_second, memory_bytes_per_second, ipc, counter_coverage"


def rows(url, table, host, columns=COLUMNS):
    query = f"SELECT {columns} FROM {table} JOIN systems ON id = system_id WHERE uuid = :uuid"
    return sql(url, query, uuid=host.system_uuid)


def test_both_bindings_give_64_gb_a_second_a_channel_and_an_ipc_of_1(database_url, start_backend, spawn, tmp_path):
    need_perf_events()
    need_python_perf()
    backend, sockets = start_backend(database=database_url), [[cpu] for cpu in CPUS[:2]]
    hosts = {name: Host(tmp_path / name, sockets=sockets) for name in ("python-perf", "syscall", "no-pmu")}
    for name, host in hosts.items():
        options = [] if name == "no-pmu" else ["--perf-binding", name]
        if options:
            host.add_core_pmu().add_memory_channels(3)
        spawn(name, host.agent_command(backend.address, *options, name=name, interval=0.5))
    wait_for(
        lambda: all(len(rows(database_url, "samples", host)) >= 3 for host in hosts.values()), "three samples each"
    )

    for table, channels in (("samples", 3 * len(sockets)), ("socket_samples", 3)):
        each_way = channels * CHANNEL_BYTES_PER_SECOND
        for name in ("python-perf", "syscall"):
            found = rows(database_url, table, hosts[name])
            assert len(found) >= 3
            typical = [statistics.median(column) for column in zip(*found, strict=True)]
            assert typical == pytest.approx([each_way, each_way, 2 * each_way, 1, 1], rel=0.02)
        assert set(rows(database_url, table, hosts["no-pmu"])) == {(None,) * 5}
    assert set(rows(database_url, "samples", hosts["syscall"], "memory_traffic_source")) == {("measured",)}
    shape = set(rows(database_url, "samples", hosts["no-pmu"], "num_sockets, num_cores, cpu_capacity"))
    assert shape == {(len(sockets),) * 3}


def test_sigterm_with_a_frozen_backend_keeps_the_samples_for_the_next_agent(backend, spawn, tmp_path):
    host = Host(tmp_path / "host")
    first = spawn("agent", host.agent_command(backend.address, interval=0.05))
    wait_for(lambda: "reporting to" in first.log, "the first acknowledgement")
    backend.process.freeze()
    log = host.state_dir / "spool.db-wal"
    written = log.stat().st_mtime
    wait_for(lambda: log.stat().st_mtime > written + 0.3, "more samples")
    assert first.terminate(timeout=5) == 0
    backend.process.kill()
    backend.start()
    before = len(rows(backend.database, "samples", host))
    spooled = int(first.log.rpartition("stopped, with ")[2].split()[0])
    second = spawn("agent", host.agent_command(backend.address, interval=3600))  # it takes one sample
    wait_for(lambda: len(rows(backend.database, "samples", host)) >= before + spooled, "the backlog")
    assert (second.terminate(), spooled > 0) == (0, True)
