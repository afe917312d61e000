"""Agent pools, with the real DaemonSet controller to say which pods a node gets."""

import pytest

from tests.deploy.chart import apply, documented_values, pod_specs, render
from tests.support.processes import wait_for

NOT_VIRTUAL = {"matchExpressions": [{"key": "virtual-kubelet", "operator": "DoesNotExist"}]}
AGENT = {
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [NOT_VIRTUAL]}}
    },
    "pools": [
        {"name": "big-metal", "nodeSelector": {"pool": "metal", "size": "big"}},
        {"name": "metal", "nodeSelector": {"pool": "metal"}},
        {"name": "gpu", "nodeSelector": {"gpu": "true"}},
    ],
}
NODES = {
    "a": ({"pool": "metal", "size": "big", "gpu": "true"}, ["agent-big-metal"]),
    "b": ({"pool": "metal", "gpu": "true"}, ["agent-metal"]),
    "c": ({"pool": "vm", "size": "big", "gpu": "true"}, ["agent-gpu"]),
    "d": ({"size": "big"}, ["agent"]),
    "e": ({}, ["agent"]),
    "f": ({"pool": "metal", "virtual-kubelet": "true"}, []),
    "g": ({"pool": "metal", "kubernetes.io/os": "windows"}, []),
}


def test_each_node_gets_the_agent_of_its_first_pool_and_no_other(cluster, request):
    cluster.wipe()
    request.addfinalizer(cluster.wipe)
    for name, (labels, _) in NODES.items():
        cluster.add_node(name, labels=labels)
    kinds = ("DaemonSet", "ServiceAccount", "PriorityClass")
    objects = [item for item in render({"agent": AGENT}).values() if item["kind"] in kinds]
    apply(cluster, sorted(objects, key=lambda item: item["kind"] == "DaemonSet"))
    cluster.start_controllers("daemonset")

    def settled():
        states = [item["status"] for item in cluster.get("/apis/apps/v1/daemonsets")["items"]]
        return all(
            s.get("observedGeneration") and s["currentNumberScheduled"] == s["desiredNumberScheduled"] for s in states
        )

    wait_for(settled, "the DaemonSets' pods")
    found = {name: [] for name in NODES}
    for pod in cluster.get("/api/v1/pods")["items"]:
        required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (node,) = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        found[node].append(pod["metadata"]["labels"]["app.kubernetes.io/component"])
    assert found == {name: agents for name, (_, agents) in NODES.items()}


@pytest.fixture(scope="module")
def pods():
    values = documented_values()["pools"]
    values["agent"] |= {"podCounters": True, "seLinuxOptions": {"type": "spc_t"}}
    values["agent"]["pools"][1]["podCounters"] = False
    return {name.partition("elbowroom-")[2]: pod for name, pod in pod_specs(render(values)).items()}


def test_a_pool_has_its_own_values_and_inherits_the_rest(pods):
    def summary(pod):
        (container,) = pod["containers"]
        return {
            "added": container["securityContext"]["capabilities"].get("add"),
            "resctrl": "resctrl" in {volume["name"] for volume in pod["volumes"]},
            "counters": next(each["value"] for each in container["env"] if each["name"] == "ELBOWROOM_POD_COUNTERS"),
            "limits": tuple(container["resources"]["limits"].values()),
            "tolerates": [each.get("key") for each in pod["tolerations"]],
        }

    usual = {
        "added": ["PERFMON"],
        "resctrl": False,
        "counters": "true",
        "limits": ("500m", "192Mi"),
        "tolerates": [None],
    }
    assert summary(pods["agent"]) == usual
    assert summary(pods["agent-metal"]) == usual | {
        "added": ["PERFMON", "SYS_ADMIN"],
        "resctrl": True,
        "limits": ("500m", "384Mi"),
    }
    assert summary(pods["agent-vm"]) == usual | {"added": None, "counters": "false", "tolerates": ["spot"]}
    assert pods["agent-vm"]["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
