"""A real control plane that holds thousands of nodes and pods.

One of each is made through the API, and its copies are written straight into etcd, which is fifty times quicker.
"""

import base64
import itertools
import json
import os
import time
import urllib.request
from pathlib import Path

from elbowroom.v1.identity import derive_uuid
from tests.bench.simulated_agents import CPUS, PODS_A_NODE, REPLACED_A_SECOND, node_name, pod_uid, workload_number


def _write(plane, objects):
    """Takes (key, value) pairs. A value of None deletes."""

    def request(key, value):
        key = {"key": base64.b64encode(f"/registry/{key}".encode()).decode()}
        if value is None:
            return {"requestDeleteRange": key}
        return {"requestPut": key | {"value": base64.b64encode(value.encode()).decode()}}

    objects = iter(objects)
    while batch := list(itertools.islice(objects, 128)):
        body = json.dumps({"success": list(itertools.starmap(request, batch))}).encode()
        urllib.request.urlopen(f"{plane.etcd_url}/v3/kv/txn", body).close()


def _template(item):
    del item["metadata"]["resourceVersion"]
    return json.dumps(item).replace(item["metadata"]["uid"], "own-uid")


class LargeCluster:
    """Every Deployment has as many replicas as a node has pods, each on another node."""

    def __init__(self, plane, nodes):
        self._plane, self._nodes = plane, nodes
        self._node = _template(plane.add_node("own-node", cpu=CPUS, memory="256Gi", uuid="own-uuid"))
        requests, owner = {"cpu": "500m", "memory": "2Gi"}, ("ReplicaSet", "own-workload-5d8f9c7b6")
        labels = {"app": "own-workload", "pod-template-hash": "5d8f9c7b6"}
        plane.add_pod("own-pod", node="own-node", requests=requests, owner=owner, labels=labels)
        running = plane.run_pod("own-pod", seconds_ago=3600)
        self._long_ago, self._pod = running["status"]["startTime"], _template(running)
        plane.wipe()
        plane.api.kill()  # it fills its cache sooner from a list than from 150,000 events
        _write(plane, map(self._node_copy, range(nodes)))
        _write(plane, itertools.starmap(self._pod_copy, itertools.product(range(nodes), range(PODS_A_NODE))))
        plane.start_api()

    def churn(self, start, stop):
        """Replaces pods until `stop` is set. The simulated agents follow the same schedule."""
        done = 0
        while not stop.wait(0.25):
            due, now, changes = int((time.time() - start) * REPLACED_A_SECOND), time.gmtime(), []
            for number, node in (divmod(each, self._nodes) for each in range(done, due)):
                key, pod = self._pod_copy(node, PODS_A_NODE + number)
                started = pod.replace(self._long_ago, time.strftime("%Y-%m-%dT%H:%M:%SZ", now))
                changes += [(self._pod_copy(node, number)[0], None), (key, started)]
            _write(self._plane, changes)
            done = due

    def _node_copy(self, index):
        name = node_name(index)
        text = self._node.replace("own-node", name).replace("own-uuid", derive_uuid("test", name))
        return f"minions/{name}", text.replace("own-uid", derive_uuid("uid", name))

    def _pod_copy(self, node, number):
        workload = f"app{workload_number(node, number, self._nodes)}"
        name = f"{workload}-5d8f9c7b6-{number:05}"
        text = self._pod.replace("own-pod", name).replace("own-node", node_name(node)).replace("own-workload", workload)
        return f"pods/default/{name}", text.replace("own-uid", pod_uid(node, number))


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
