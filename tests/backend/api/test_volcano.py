import pytest
import yaml

from tests.support.manifests import node_manifest, pod_manifest
from tests.support.scoring import World, serving
from tests.support.tools import ROOT

RESOURCE = {"MilliCPU": 1000, "Memory": 0, "ScalarResources": None, "MaxTaskNum": 0}


def task(uid):
    pod = pod_manifest(uid, requests={"cpu": 1}, metadata={"uid": uid})
    return {"UID": uid, "Job": "default/j", "Name": uid, "Namespace": "default", "Resreq": RESOURCE, "Pod": pod}


def node(name):
    return {"Name": name, "Node": node_manifest(name), "Idle": RESOURCE, "Tasks": {"default/old": task("old")}}


@pytest.fixture
async def served():
    world = World(ceilings={"cpu": 0.8})
    for name, used in {"cool": 1, "warm": 7, "hot": 15}.items():
        world.report(name, cpu_used=used)
    async with serving(world) as ports:
        yield ports


async def test_a_predicates_reason_travels_in_status_with_a_code_that_is_no_error(served):
    async def ask(name):
        return await served.ask("/volcano/predicate", {"task": task("t"), "node": node(name)})

    assert await ask("cool") == await ask("stranger") == {"status": "", "code": 0}
    assert await ask("hot") == {"status": "elbowroom: CPU use would be 100.0%, over the ceiling of 80%", "code": 3}
    served.world.reload(shadow=True, ceilings={"cpu": 0.8})
    assert await ask("hot") == {"status": "", "code": 0}


async def test_node_scores_are_the_extenders_points_on_volcanos_scale_and_never_null(served):
    reply = await served.ask(
        "/volcano/prioritize", {"task": task("t"), "nodes": list(map(node, ["cool", "warm", "hot"]))}
    )
    behind = 0.75 * (100 / (1 + (2 / 16) ** 3) - 100 / (1 + (8 / 16) ** 3))
    scores = {"cool": 500, "warm": pytest.approx(500 - 25 * behind, abs=0.01), "hot": 0}
    assert reply == {"nodeScore": scores, "errorMessage": ""}
    assert list(served.world.placements.guessed.pods) == ["cool"]
    assert await served.ask("/volcano/prioritize", {"task": task("t"), "nodes": None}) == reply | {"nodeScore": {}}


async def test_the_shipped_configuration_reaches_these_routes_and_is_ignorable(served):
    shipped = yaml.safe_load((ROOT / "deploy/scheduler/volcano.yaml").read_text())
    tiers = yaml.safe_load(shipped["data"]["volcano-scheduler.conf"])["tiers"]
    (arguments,) = (plugin["arguments"] for tier in tiers for plugin in tier["plugins"] if plugin["name"] == "extender")
    path = f"{arguments['extender.urlPrefix'].partition(':9741')[2]}/{arguments['extender.prioritizeVerb']}"
    assert (await served.ask(path, {"task": task("t"), "nodes": [node("warm")]}))["nodeScore"] == {"warm": 500}
    assert arguments["extender.ignorable"] is True
