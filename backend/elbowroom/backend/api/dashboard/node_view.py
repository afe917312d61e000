"""The node page's data, all from memory, so that the page outlasts the database."""

from typing import Any

import msgspec

from elbowroom.backend.api.dashboard.fleet_view import row
from elbowroom.backend.api.survey import NodeSummary, hypervisor, summaries
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.fleet.warnings import warnings
from elbowroom.backend.parts import Parts


def node_view(parts: Parts, name: str, system: System | None) -> dict[str, Any]:
    fleet, controller = parts.fleet, parts.settings.current.controller
    # A system that has lost its name to another is shown under its UUID, and like a hypervisor has no score.
    scored = system is None or fleet.nodes.get(name) is system
    if system is None or scored:
        summary = next(summaries(parts, parts.pipeline.rank([name], guesses=False)))
    else:
        summary = msgspec.structs.replace(hypervisor(parts, system), hypervisor=not system.source.is_node)
    findings = parts.neighbours.findings(name) if scored else []
    host_uuid = fleet.facts(name).host_uuid
    host = fleet.find(host_uuid) if host_uuid else None
    return {
        "row": row(fleet, summary, len(findings)),
        "warnings": warnings(fleet, name, system, parts.clock()),
        "uuid": system and system.uuid,
        "source": system and system.source,
        "host": host and {"name": host.name, "uuid": host.uuid},
        "reading": summary.reading,
        "sockets": system.socket_averages if system and summary.state == "fresh" else (),
        "explanation": parts.pipeline.explain(name, guesses=False) if scored else None,
        "offer": parts.lender.offer(name) if scored else None,
        "findings": findings,
        **_pods(parts, summary),
        "controller": {key: controller.mode(key) for key in ("publish", "evict", "steer")}
        if fleet.cluster.watched
        else None,
    }


def _pods(parts: Parts, summary: NodeSummary) -> dict[str, Any]:
    system = summary.system
    if (reason := parts.fleet.why_pods_are_unknown(system, parts.clock())) or system is None:
        return {"pods_unknown": reason}
    return {
        "pods": [
            {"reading": pod, "slowdown": parts.workloads.slowdown(system, pod), **_identity(parts.fleet, system, uid)}
            for uid, pod in system.pods.items()
        ]
    }


def _identity(fleet: Fleet, system: System, uid: str) -> dict[str, Any]:
    pod, cluster = fleet.pods_of(system).get(uid), fleet.cluster
    return {"name": pod.name, "namespace": pod.namespace, "borrower": cluster.is_borrower(pod)} if pod else {}
