"""The pod that a manifest describes: a Pod, or a workload that holds a template of one."""

from collections.abc import Mapping
from typing import Any

import msgspec

from elbowroom.backend import names
from elbowroom.backend.fleet.cluster import ClusterPod
from elbowroom.backend.kube.objects import annotated_bandwidth, cluster_pod, controller
from elbowroom.backend.kube.wire import Object, Pod

# Where Pods, PodTemplates, most workloads and CronJobs keep the pod.
_TEMPLATES = ((), ("template",), ("spec", "template"), ("spec", "jobTemplate", "spec", "template"))


def template_of(manifest: object) -> dict[str, Any] | None:
    for path in _TEMPLATES:
        template: Any = manifest
        for key in path:
            template = template.get(key) if isinstance(template, dict) else None
        if isinstance(template, dict) and isinstance(template.get("spec"), dict) and "containers" in template["spec"]:
            return template
    return None


def manifest_pod(manifest: Any, owners: Mapping[str, str]) -> ClusterPod:
    """Raises ValueError, with what is wrong and where."""
    template = template_of(manifest)
    if template is None:
        raise ValueError("it has no containers: give a Pod, or a workload such as a Deployment or a CronJob")
    # Its status is left out: the question is where a pod like it would go.
    pod = msgspec.convert({key: template[key] for key in ("metadata", "spec") if template.get(key)}, Pod)
    try:
        annotated_bandwidth(pod.metadata.annotations or {})
    except ValueError as error:
        raise ValueError(f"{names.BANDWIDTH_ANNOTATION}: {error}") from error
    result = msgspec.structs.replace(cluster_pod(pod, owners), node=None)
    if template is manifest:
        return result
    metadata = msgspec.convert({"metadata": manifest.get("metadata") or {}}, Object).metadata
    namespace, name = metadata.namespace or "default", metadata.name or ""
    workload = controller(metadata) or f"{namespace}/{manifest.get('kind')}/{name}"
    return msgspec.structs.replace(result, namespace=namespace, name=name, workload=owners.get(workload, workload))
