import json
import time

import pytest
import yaml

from elbowroom.backend.demo.cast import DAY, NODES
from elbowroom.backend.demo.simulation import Simulation
from elbowroom.backend.kube.manifests import manifest_pod
from tests.support.backend import Backend
from tests.support.processes import ELBOWROOM, Processes, run_cli, wait_for
from tests.support.scoring import World
from tests.support.tools import ROOT

PREFERENCES = {
    ROOT / "deploy/examples/memory-heavy.yaml": "sim-render-1",
    ROOT / "deploy/examples/cpu-heavy.yaml": "sim-stream-1",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, temporary = tmp_path_factory.mktemp("demo"), tmp_path_factory.mktemp("temporary")
    with Processes(folder) as spawn:
        backend = Backend(spawn)
        command = [*ELBOWROOM, "demo", "--grpc", backend.address, "--http", backend.http_address]
        process = spawn("demo", command, env={"TMPDIR": temporary}, cwd=temporary)
        wait_for(lambda: process.assert_running() or f"Dashboard: {backend.url}" in process.log, "the demo", 180)
        assert list(temporary.glob("*/*.db"))
        yield backend
        assert (process.terminate(), list(temporary.iterdir())) == (0, [])


def fleet(demo):
    return json.loads(demo.get("/api/fleet"))["nodes"]


def test_a_dozen_varied_nodes_are_simulated_wherever_they_appear(demo):
    rows = fleet(demo)
    assert [row["origin"] for row in rows] == ["simulated"] * 12
    assert {row["state"] for row in rows} == {"fresh", "stale"}
    assert {row.get("traffic_source") for row in rows if row["state"] == "fresh"} == {"measured", "estimated", None}
    assert [row["name"] for row in rows if row.get("victims")] == ["sim-analytics-1"]
    series = [line for line in demo.get("/metrics").splitlines() if 'node="' in line]
    assert series and all('origin="simulated"' in line for line in series)


def test_it_has_a_month_of_history_and_offers_past_their_warm_up(demo):
    offer = json.loads(demo.get("/api/node?name=sim-web-3"))["offer"]
    assert [(step["name"], step["cpu_millicores"] > 0) for step in offer["steps"]] == [("peak", True)]
    for seconds in (900, 3600, 86400, 30 * 86400):
        history = json.loads(demo.get(f"/api/history?name=sim-web-3&seconds={seconds}"))
        assert len(history["time"]) > 80
        assert None not in history["machine"]["cpu_used"] + history["offer_millicores"]


def test_it_stays_fresh(demo):
    since, series = time.time(), 'elbowroom_node_sample_age_seconds{node="sim-web-1",origin="simulated"}'
    wait_for(lambda: time.time() - demo.metric(series) > since, "a new sample")


def test_the_example_pods_prefer_different_nodes(demo):
    assert {path: demo.json("scores", "--pod", path)[0]["node"] for path in PREFERENCES} == PREFERENCES


def test_they_do_so_however_long_the_demo_runs():
    world = World()
    start, pods = world.now, {path: manifest_pod(yaml.safe_load(path.read_text()), {}) for path in PREFERENCES}
    simulations = [Simulation(node, start) for node in NODES]
    for simulation in simulations:
        world.fleet.put_node(simulation.cluster_node())
    for world.now in range(int(start), int(start + 7 * DAY), 1999):
        for simulation in simulations:
            if sample := simulation.sample(world.now, 2):
                world.fleet.observe(world.fleet.admit(simulation.source, start), sample)
                assert all(each.memory_used <= each.memory_capacity for each in sample.sockets)
        scores = {path: world.scores(pod) for path, pod in pods.items()}
        assert {path: max(each, key=each.get) for path, each in scores.items()} == PREFERENCES


def test_it_keeps_out_of_a_database_named_by_a_variable(tmp_path):
    result = run_cli("demo", env={"ELBOWROOM_DATABASE": f"sqlite:///{tmp_path}/real.db"}, check=False)
    assert (result.returncode, "--database" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])
