"""Nodes and pods as the Kubernetes API takes them."""

from elbowroom.v1.identity import derive_uuid

_API_VERSIONS = {"Job": "batch/v1", "CronJob": "batch/v1", "Node": "v1"}


def merged(base, over):
    """`base` with `over` laid on it, mapping by mapping."""
    both = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return base | over | {key: merged(base[key], over[key]) for key in both}


def node_manifest(name, cpu=16, memory="64Gi", labels=None, annotations=None, taints=(), uuid=None, **extra):
    """Its system UUID is the one that `tests.support.backend.source(name)` claims. `extra` is merged in."""
    resources = {"cpu": str(cpu), "memory": str(memory), "pods": "250"}
    labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"} | (labels or {})
    manifest = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": annotations or {}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"systemUUID": uuid or derive_uuid("test", name)},
        },
    }
    return merged(manifest, extra)


def owner_reference(kind, name, uid=None):
    reference = {"kind": kind, "name": name, "uid": uid or derive_uuid(kind, name), "controller": True}
    return {"apiVersion": _API_VERSIONS.get(kind, "apps/v1")} | reference


def pod_manifest(
    name, node=None, namespace="default", requests=None, labels=None, annotations=None, owner=None, **extra
):
    """`owner` is (kind, name) or (kind, name, uid). `extra`, such as `spec={...}`, is merged in."""
    requests = {resource: str(amount) for resource, amount in (requests or {}).items()}
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}  # the API demands these
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    container = {"name": "app", "image": "app", "resources": {"requests": requests, "limits": limits}}
    manifest = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | ({"ownerReferences": [owner_reference(*owner)]} if owner else {}),
        "spec": {"containers": [container]} | ({"nodeName": node} if node else {}),
    }
    return merged(manifest, extra)
