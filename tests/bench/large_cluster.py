"""A real control plane that holds thousands of nodes and pods.

One of each is made through the API, and its copies are written straight into etcd, which is fifty times quicker.
"""

import base64
import itertools
import json
import os
import urllib.request
from pathlib import Path

from elbowroom.v1.identity import derive_uuid
from tests.bench.simulated_agents import CPUS, node_name, pod_uid

# With its cache, the API server would spend minutes of this machine's CPU on filling it, and no watch would expire.
# A compaction of its own could end a list that is slow for want of CPU.
API_FLAGS = ("--watch-cache=false", "--etcd-compaction-interval=0")


def _etcd(plane, call, body):
    with urllib.request.urlopen(f"{plane.etcd_url}/v3/kv/{call}", json.dumps(body).encode()) as response:
        return json.load(response)["header"]["revision"]


def _put(plane, objects):
    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    objects = iter(objects)
    while batch := list(itertools.islice(objects, 128)):
        puts = [{"requestPut": {"key": encoded(f"/registry/{key}"), "value": encoded(value)}} for key, value in batch]
        revision = _etcd(plane, "txn", {"success": puts})
    return revision


def _template(item):
    del item["metadata"]["resourceVersion"]
    return json.dumps(item).replace(item["metadata"]["uid"], "own-uid")


def populate(plane, nodes, pods_a_node):
    """Every Deployment has `pods_a_node` replicas, on as many nodes."""
    node = _template(plane.add_node("own-node", cpu=CPUS, memory="256Gi", uuid="own-uuid"))
    requests, owner = {"cpu": "500m", "memory": "2Gi"}, ("ReplicaSet", "own-workload-5d8f9c7b6")
    labels = {"app": "own-workload", "pod-template-hash": "5d8f9c7b6"}
    plane.add_pod("own-pod", node="own-node", requests=requests, owner=owner, labels=labels)
    pod = _template(plane.run_pod("own-pod", seconds_ago=3600))
    plane.wipe()

    def node_copy(index):
        name = node_name(index)
        text = node.replace("own-node", name).replace("own-uuid", derive_uuid("test", name))
        return f"minions/{name}", text.replace("own-uid", derive_uuid("uid", name))

    def pod_copy(index, slot):
        workload = f"app{(index + 167 * slot) % nodes}"
        name = f"{workload}-5d8f9c7b6-{slot:05}"
        text = pod.replace("own-pod", name).replace("own-node", node_name(index)).replace("own-workload", workload)
        return f"pods/default/{name}", text.replace("own-uid", pod_uid(index, slot))

    _put(plane, map(node_copy, range(nodes)))
    _put(plane, itertools.starmap(pod_copy, itertools.product(range(nodes), range(pods_a_node))))


def expire_watches(plane):
    """Compacts etcd, so that each watch, when it is next renewed, has to list anew."""
    _etcd(plane, "compaction", {"revision": [_put(plane, [("filler", "")]) for _ in range(2)][-1]})
    # The backend's watch leaves an unbound pod out. The API server's own see it, and are spared a list of gigabytes.
    plane.add_pod("unbound")


def in_background(pid, nice):
    """These would have machines of their own, so here they yield the CPU to what is being measured."""
    autogroup = Path(f"/proc/{pid}/autogroup")
    if autogroup.exists() and not autogroup.read_text().endswith(f" {nice}\n"):
        autogroup.write_text(str(nice))  # where sessions are scheduled as groups, nice counts only within one
    for thread in os.listdir(f"/proc/{pid}/task"):
        try:
            os.setpriority(os.PRIO_PROCESS, int(thread), nice)
        except ProcessLookupError:
            continue
