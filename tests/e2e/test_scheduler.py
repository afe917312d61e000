"""A stock kube-scheduler, with the shipped configuration, placing pods by a real backend's scores."""

import os
import sys
import time
from collections import Counter

import pytest
import yaml

from elbowroom.v1.scoring_pb2 import ScoreNodesRequest
from elbowroom.v1.scoring_pb2_grpc import ScoringServiceStub
from tests.support.backend import GIB, Reporter, delivery
from tests.support.hosts import CPUS, Host
from tests.support.manifests import pod_manifest
from tests.support.processes import wait_for
from tests.support.scoring import scheduler_config, traffic
from tests.support.tools import ROOT, missing

SMALL = {"cpu": "100m", "memory": "128Mi"}
LONG_FRESH = {"stale_after": 3600}


def start_scheduler(kube, backend, **extender):
    # The shipped timeout is a latency, which a test on a crowded machine must not depend on.
    return kube.start_scheduler(scheduler_config(backend.url, **{"httpTimeout": "60s"} | extender))


def place(kube, prefix, count, **fields):
    """How many of the pods each node got."""
    names = [f"{prefix}-{index}" for index in range(count)]
    for name in names:
        kube.add_pod(name, **{"requests": SMALL} | fields)
    return Counter(kube.wait_until_bound(name) for name in names)


def wait_for_watch(kube, backend):
    kube.add_node("marker", spec={"unschedulable": True})
    kube.add_pod("marker", node="marker")
    wait_for(lambda: "default/marker" in backend.cli("explain", "marker", check=False).stdout, "the watch")


def quiet_and_noisy(kube, backend):
    for name, gigabytes in {"quiet": 2, "noisy": 28}.items():
        kube.add_node(name)
        backend.report(name, delivery(**traffic(gigabytes)))


def test_the_shipped_configuration_cannot_stand_in_a_pods_way():
    (extender,) = yaml.safe_load((ROOT / "deploy/scheduler/kube-scheduler.yaml").read_text())["extenders"]
    assert [key for key in extender if key.endswith("Verb")] == ["prioritizeVerb"]
    assert (extender["weight"], extender["nodeCacheCapable"], extender["ignorable"]) == (5, True, True)
    assert int(extender["httpTimeout"].removesuffix("ms")) <= 1000


def test_pods_avoid_heavy_memory_traffic_with_the_extender_and_not_without_or_in_shadow_mode(kube, start_backend):
    backend = start_backend("--kubeconfig", kube.backend_kubeconfig, settings=LONG_FRESH)
    quiet_and_noisy(kube, backend)
    plain = kube.start_scheduler()
    assert place(kube, "plain", 6, requests={"cpu": 1}) == {"quiet": 3, "noisy": 3}
    plain.kill()
    kube.delete("/api/v1/namespaces/default/pods")
    wait_for_watch(kube, backend)
    start_scheduler(kube, backend)
    assert place(kube, "advised", 6, requests={"cpu": "500m"}) == {"quiet": 6}

    backend.write_settings(LONG_FRESH | {"scoring": {"shadow": True}})
    wait_for(lambda: "settings reloaded" in backend.process.log)
    assert place(kube, "shadow", 3, requests={"cpu": "500m"}) == {"noisy": 3}
    wait_for(lambda: backend.metric('elbowroom_shadow_choices_total{choice="different"}') == 3)
    assert backend.metric('elbowroom_shadow_choices_total{choice="same"}') == 0


@pytest.mark.alone
def test_pods_avoid_a_real_agents_cpu_while_a_real_process_keeps_it_busy(kube, spawn, start_backend, tmp_path):
    if len(CPUS) < 2:
        missing("two CPUs are needed")
    backend = start_backend(settings=LONG_FRESH)
    hog = spawn("hog", [sys.executable, "-c", "while True: pass"])
    os.sched_setaffinity(hog.pid, CPUS[-1:])
    os.sched_setscheduler(
        hog.pid, os.SCHED_IDLE, os.sched_param(0)
    )  # or it would drive all other work to the quiet CPU
    agents = []
    for name, cpu in {"quiet": CPUS[0], "busy": CPUS[-1]}.items():
        kube.add_node(name, cpu=1)
        agents.append(spawn(name, Host(tmp_path / name, cpus=[cpu]).agent_command(backend.address, name=name)))
    start_scheduler(kube, backend)
    stub, deadline = ScoringServiceStub(backend.channel), time.monotonic() + 30

    def the_difference_shows():
        scores = {each.node: each.score for each in stub.ScoreNodes(ScoreNodesRequest()).scores}
        if len(scores) == 2 and time.monotonic() > deadline and scores["quiet"] < 75:
            missing("other work keeps both CPUs busy, so neither node is quiet")
        return len(scores) == 2 and scores["quiet"] > scores["busy"] + 10

    wait_for(the_difference_shows, "the busy CPU to score lower", timeout=90)
    for agent in agents:
        agent.kill()  # or they would report the placing itself
    assert place(kube, "p", 6, requests={"cpu": "10m"}) == {"quiet": 6}


@pytest.mark.parametrize("watched", [True, False])
def test_a_burst_does_not_herd_onto_the_quietest_node(kube, start_backend, watched):
    backend = start_backend(*["--kubeconfig", kube.backend_kubeconfig] * watched, settings=LONG_FRESH)
    nodes = {f"n{index}": {"cpu_used": 4.8 if index else 4} for index in range(20)}
    for name in nodes:
        kube.add_node(name)
    for index in range(200):
        kube.add_pod(f"p{index}", requests={"cpu": "500m"})
    with Reporter(backend, nodes, interval=1):
        start_scheduler(kube, backend)
        wait_for(lambda: all(kube.bindings().values()), "the burst to be bound")
    assert max(Counter(kube.bindings().values()).values()) <= 15
    assert backend.metric('elbowroom_extender_request_duration_seconds_count{verb="prioritize"}') >= 200


@pytest.mark.parametrize("cache_capable", [True, False])
def test_a_filter_keeps_pods_under_a_ceiling_and_never_leaves_one_pending(kube, start_backend, cache_capable):
    profile = {"weights": {}, "ceilings": {"memory-bandwidth": 0.8}}
    backend = start_backend(settings=LONG_FRESH | {"scoring": {"profiles": {"default": profile}}})
    quiet_and_noisy(kube, backend)
    start_scheduler(
        kube, backend, filterVerb="filter", prioritizeVerb="", nodeCacheCapable=cache_capable, ignorable=False
    )
    assert place(kube, "free", 4, requests={"cpu": 1}) == {"quiet": 4}
    assert place(kube, "pinned", 1, spec={"nodeSelector": {"kubernetes.io/hostname": "noisy"}}) == {"noisy": 1}


def test_pods_still_bind_with_mysql_down_and_the_backend_hung_or_killed(kube, own_mysql, start_backend):
    backend = start_backend(database=own_mysql.url, settings=LONG_FRESH)
    quiet_and_noisy(kube, backend)
    kube.add_pod("tenant", node="quiet", requests={"cpu": 14, "memory": "56Gi"})  # left alone, the scheduler avoids it
    patient = start_scheduler(kube, backend)
    own_mysql.kill()
    assert place(kube, "no-mysql", 2) == {"quiet": 2}
    patient.kill()
    kube.start_scheduler(scheduler_config(backend.url))
    backend.process.freeze()
    assert place(kube, "hung", 2) == {"noisy": 2}
    backend.process.kill()
    assert place(kube, "killed", 2) == {"noisy": 2}


def test_equal_scores_leave_the_schedulers_own_view_of_requests_in_force(kube, backend):
    for name, cpus in {"a": 14.4, "b": 1.6}.items():
        kube.add_node(name)
        kube.add_pod(f"tenant-{name}", node=name, requests={"cpu": cpus})
    start_scheduler(kube, backend, filterVerb="filter")
    assert place(kube, "p", 4) == {"b": 4}


def test_a_workload_learned_to_be_heavy_on_memory_avoids_the_node_that_a_cpu_bound_one_takes(
    kube, start_backend, tmp_path
):
    backend = start_backend("--kubeconfig", kube.backend_kubeconfig, settings=LONG_FRESH)
    requests, gigabytes = {"cpu": "2", "memory": "1Gi"}, {"heavy": 8.0, "cpu-bound": 0.1}
    kube.add_node("school", labels={"school": "yes"})
    kube.start_controllers("deployment,replicaset")
    start_scheduler(kube, backend)
    for name in gigabytes:
        template = pod_manifest("", requests=requests, labels={"app": name})
        spec = {
            "selector": {"matchLabels": {"app": name}},
            "template": {key: template[key] for key in ("metadata", "spec")},
        }
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
        kube.post("/apis/apps/v1/namespaces/default/deployments", deployment)
        (tmp_path / name).write_text(yaml.safe_dump(deployment))
    wait_for(lambda: list(kube.bindings().values()) == ["school"] * 2)
    readings = [
        {"uid": pod["uid"], "cpu_used": 2, "memory_used": GIB, **traffic(gigabytes[pod["labels"]["app"]])}
        for pod in (kube.run_pod(name)["metadata"] for name in kube.bindings())
    ]
    with Reporter(backend, {"school": {"pods": readings}}, interval=0.1):
        for name in gigabytes:
            wait_for(lambda name=name: backend.json("place", tmp_path / name)["demand"]["traffic_basis"] == "workload")
    assert (
        "8.0 GB/s of memory traffic (learned from its workload)"
        in backend.cli("explain", "school", "--pod", tmp_path / "heavy").stdout
    )

    for name, (cpu, bus) in {"busy-bus": (0.1, 0.6), "busy-cpus": (0.6, 0.1)}.items():
        backend.report(name, delivery(cpu_used=16 * cpu, **traffic(32 * bus)))
        kube.add_node(name)
    kube.patch("/api/v1/nodes/school", {"spec": {"unschedulable": True}})
    landed = {}
    for name in gigabytes:
        before = set(kube.bindings())
        kube.patch(f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": 2}})
        (new,) = wait_for(lambda before=before: set(kube.bindings()) - before)
        landed[name] = kube.wait_until_bound(new)
    assert landed == {"heavy": "busy-cpus", "cpu-bound": "busy-bus"}
