"""A real kube-scheduler's pods a second on 500 nodes: with no extender, with one that does nothing, and with ours.

Each round starts a scheduler on a backlog of pods, with its client's rate limit lifted, and times its bindings by
the API server's own clock. The three take turns. Only in our rounds does the backend run, watching the cluster.
"""

import datetime
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.extender import report_fleet
from tests.bench.idle_extenders import start_idle_extender
from tests.support.backend import Backend
from tests.support.kubernetes import ControlPlane
from tests.support.processes import Processes, wait_for
from tests.support.scoring import scheduler_config

NODES, PODS, ROUNDS, TARGET = 500, 600, 6, 0.9
_ONE_UNBOUND = "/api/v1/pods?fieldSelector=spec.nodeName%3D&limit=1"
_CALLS = 'elbowroom_extender_request_duration_seconds_count{verb="prioritize"}'


def _pods_per_second(kube, pool, config):
    list(pool.map(lambda index: kube.add_pod(f"p{index}", requests={"cpu": "100m", "memory": "128Mi"}), range(PODS)))
    before = len(kube.audit("backend", writes_only=True))
    scheduler = kube.start_scheduler(config, kube.backend_kubeconfig)  # a user whose calls are audited
    # Seldom, since looking takes CPU from what is being measured.
    wait_for(lambda: time.sleep(1) or not kube.get(_ONE_UNBOUND)["items"], "the pods to be bound", timeout=300)
    scheduler.kill()
    events = kube.audit("backend", writes_only=True)[before:]
    bindings = [event for event in events if event["objectRef"].get("subresource") == "binding"]
    times = sorted(datetime.datetime.fromisoformat(event["stageTimestamp"]) for event in bindings)
    kube.delete("/api/v1/namespaces/default/pods")
    return (len(times) - 1) / (times[-1] - times[0]).total_seconds()


def _with_elbowroom(kube, pool, spawn, names):
    backend = Backend(spawn, "--kubeconfig", kube.kubeconfig, settings={"stale_after": 3600}).start()
    report_fleet(backend, names, random.Random(0))
    rate = _pods_per_second(kube, pool, scheduler_config(backend.url))
    assert backend.metric(_CALLS) >= PODS
    backend.process.kill()
    return rate


def main():
    names = [f"node-{index:03}" for index in range(NODES)]
    with (
        tempfile.TemporaryDirectory() as folder,
        Processes(folder) as spawn,
        ControlPlane(f"{folder}/kubernetes") as kube,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(lambda name: kube.add_node(name, cpu=64), names))
        idle = scheduler_config(start_idle_extender(spawn))
        arms = {
            "none": lambda: _pods_per_second(kube, pool, None),
            "does nothing": lambda: _pods_per_second(kube, pool, idle),
            "elbowroom": lambda: _with_elbowroom(kube, pool, spawn, names),
        }
        rates = {label: [] for label in arms}
        for _ in range(ROUNDS):
            for label, run in arms.items():
                rates[label].append(run())
    baseline = statistics.median(rates["does nothing"])
    print("| extender | pods a second, median | range | over doing nothing |\n|---|---|---|---|")
    for label, each in rates.items():
        middle = statistics.median(each)
        print(f"| {label} | {middle:.0f} | {min(each):.0f}-{max(each):.0f} | {middle / baseline:.2f}x |")
    sys.exit(f"missed: under {TARGET}x" if statistics.median(rates["elbowroom"]) < TARGET * baseline else 0)


if __name__ == "__main__":
    main()
