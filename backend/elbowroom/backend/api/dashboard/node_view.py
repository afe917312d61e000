"""The node page's data, all from memory, so that the page outlasts the database."""

from typing import Any

import msgspec

from elbowroom.backend.api.dashboard.fleet_view import row
from elbowroom.backend.api.dashboard.lending_view import controller_modes
from elbowroom.backend.api.dashboard.pod_lines import PodLines
from elbowroom.backend.api.dashboard.shortage import shortage
from elbowroom.backend.api.survey import hypervisor, summaries
from elbowroom.backend.fleet.system import System
from elbowroom.backend.fleet.warnings import warnings
from elbowroom.backend.oversubscription.balance import Balances
from elbowroom.backend.parts import Parts


def node_view(parts: Parts, lines: PodLines, name: str, system: System | None) -> dict[str, Any]:
    fleet = parts.fleet
    # A system that has lost its name to another is shown under its UUID, and like a hypervisor has no score.
    scored = system is None or fleet.nodes.get(name) is system
    if system is None or scored:
        summary = next(summaries(parts, parts.pipeline.rank([name], guesses=False)))
    else:
        summary = msgspec.structs.replace(hypervisor(parts, system), hypervisor=not system.source.is_node)
    findings, offer = (lines.findings(name), parts.lender.offer(name)) if scored else ((), None)
    host_uuid = fleet.facts(name).host_uuid
    host = fleet.find(host_uuid) if host_uuid else None
    return {
        "row": row(fleet, summary, len(findings), parts.lender.settings().resources),
        "shortage": shortage(summary),
        "warnings": warnings(fleet, name, system, parts.clock()),
        "uuid": system and system.uuid,
        "source": system and system.source,
        "pool": fleet.pool_of(name) if scored else None,
        "host": host and {"name": host.name, "uuid": host.uuid},
        "reading": summary.reading,
        "sockets": system.socket_averages if system and summary.state == "fresh" else (),
        "explanation": parts.pipeline.explain(name, guesses=False) if scored else None,
        "offer": offer,
        "published": offer and Balances(parts.lender).add(name, offer.amounts, offer.state).lending_nodes > 0,
        "offer_reason": offer and offer.reason,
        "findings": findings,
        **_pods(parts, lines, name if scored else None, system),
        "controller": controller_modes(parts),
    }


def _pods(parts: Parts, lines: PodLines, node: str | None, system: System | None) -> dict[str, Any]:
    if (reason := parts.fleet.why_pods_are_unknown(system, parts.clock())) or system is None:
        return {"pods_unknown": reason}
    named = parts.fleet.pods_of(system)
    return {"pods": [lines.line(node, uid, named.get(uid), system) for uid in system.pods]}
