"""Today's agent and backend with those of the last release, which come from git history, in every pairing."""

import subprocess

import pytest

from elbowroom.backend.store import migrate
from elbowroom.v1 import pod_columns
from tests.support.backend import Backend, delivery
from tests.support.hosts import Host
from tests.support.mysql import sql
from tests.support.processes import wait_for
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

RELEASE = "1886412"
POD = "11111111-2222-4333-8444-555555555555"


@pytest.fixture(scope="module")
def released_tree(tmp_path_factory):
    folder, roots = tmp_path_factory.mktemp("released"), ("agent", "backend", "proto")
    archive = subprocess.run(["git", "archive", RELEASE, *roots], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release {RELEASE}")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    return ":".join(str(folder / root) for root in roots)


@pytest.fixture
def released(spawn, released_tree):
    """Like `spawn`, with the released code first on the path."""

    def start(name, command):
        return spawn(f"released-{name}", command, env={"PYTHONPATH": released_tree})

    start.folder = spawn.folder
    return start


def host_with_a_pod(folder):
    host, pod = Host(folder), f"sys/fs/cgroup/kubepods/burstable/pod{POD}"
    host.write("sys/fs/cgroup/cgroup.controllers", "cpu memory")
    for cgroup in (pod, "sys/fs/cgroup/kubepods"):
        files = {"cpu.stat": "usage_usec 0", "memory.current": 3 * 2**20, "memory.stat": "inactive_file 1048576"}
        for name, content in files.items():
            host.write(f"{cgroup}/{name}", content)
    return host


@pytest.mark.parametrize(("agent_is", "backend_is"), [("released", "new"), ("new", "released"), ("new", "new")])
def test_an_agents_pods_reach_a_backend_of_either_release(agent_is, backend_is, spawn, released, tmp_path):
    starters = {"new": spawn, "released": released}
    backend = Backend(starters[backend_is]).start()
    assert ("role all" in backend.process.log) == (backend_is == "new")
    host = host_with_a_pod(tmp_path / "host")
    starters[agent_is]("agent", host.agent_command(backend.address))
    for mebibytes in (2, 4):  # by the second, the agent has heard whether it may pack them
        host.write(f"sys/fs/cgroup/kubepods/burstable/pod{POD}/memory.current", (mebibytes + 1) * 2**20)
        wanted = [(POD, mebibytes * 2**20)]
        wait_for(lambda wanted=wanted: [(pod["uid"], pod["memory_used"]) for pod in backend.json("pods")] == wanted)
    backend.close()


def test_replicas_of_both_releases_share_a_database_and_see_each_others_pods(spawn, released, mysql_url):
    """As in a rolling upgrade: the old one is at work when the new one migrates."""
    old = Backend(released, database=mysql_url).start()
    old.report("a", delivery())
    new = Backend(spawn, database=mysql_url).start()
    packed = delivery(pods=[{"uid": "p", "cpu_used": 1}])
    pod_columns.pack(packed.sample.pods)
    old.report("a", delivery(pods=[{"uid": "q", "cpu_used": 2}]))
    new.report("b", packed)
    for replica in (old, new):
        wait_for(lambda r=replica: {pod["uid"]: pod["cpu_used"] for pod in r.json("pods")} == {"p": 1, "q": 2})

    ingest = Backend(spawn, "--role", "ingest", "--core", new.address, database=mysql_url).start()
    ingest.report("c", packed)
    wait_for(lambda: "too old to read the pods" in old.cli("pods").stdout + old.cli("pods").stderr)
    wait_for(lambda: len(new.json("pods")) == 3)


def test_what_the_released_backend_stored_is_whole_after_the_migration(spawn, released, tmp_path, shared_mysql):
    for url in (f"sqlite:///{tmp_path}/old.db", shared_mysql.new_database()):
        old = Backend(released, database=url).start()
        old.report("a", *(delivery(age=age, sockets=[{"cpu_used": 1}]) for age in range(500, 0, -5)))
        assert old.process.terminate() == 0
        tables = ("alembic_version", "systems", "nodes", "samples", "socket_samples")
        version, *before = (sql(url, f"SELECT * FROM {table}") for table in tables)
        assert (version, len(before[-1])) == ([("0001",)], 100)
        new = Backend(spawn, database=url).start()
        version, *after = (sql(url, f"SELECT * FROM {table}") for table in tables)
        assert version == [(migrate.HEAD,)]
        for old_rows, new_rows in zip(before, after, strict=True):  # new columns come last
            assert [tuple(row)[: len(old_rows[0])] for row in new_rows] == list(map(tuple, old_rows))
        assert [node["node"] for node in new.json("nodes")] == ["a"]
