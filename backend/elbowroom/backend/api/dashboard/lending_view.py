"""The lending page's data from memory: each pool's balance, its nodes, and the borrowers that wait."""

from typing import Any

import msgspec

from elbowroom.backend.api.dashboard.pod_lines import PodLines
from elbowroom.backend.loops import paced
from elbowroom.backend.oversubscription.balance import Balances
from elbowroom.backend.parts import Parts

_MOST_PENDING = 100


async def lending_view(parts: Parts, lines: PodLines) -> dict[str, Any]:
    balances, nodes, origins = Balances(parts.lender), [], set()
    async for name in paced(sorted(parts.fleet.nodes)):
        offer = parts.lender.offer(name)
        balance = balances.add(name, offer.amounts, offer.state)
        origins.add(offer.origin)
        nodes.append(msgspec.json.encode({"name": name, "state": offer.state, "balance": balance}))
    pending = lines.pending()
    return {
        "total": balances.fleet(),
        "pools": balances.pools(),
        "nodes": msgspec.Raw(b"[%s]" % b",".join(nodes)),
        "origins": sorted(filter(None, origins)),
        "pending": [lines.line(None, uid, pending[uid]) for uid in list(pending)[:_MOST_PENDING]],
        "controller": controller_modes(parts),
    }


def nodes_in(parts: Parts, pool: str) -> list[str]:
    """The empty name is that of the nodes in no pool."""
    return [name for name in parts.fleet.nodes if (parts.fleet.pool_of(name) or "") == pool]


def controller_modes(parts: Parts) -> dict[str, str] | None:
    """None if there is no cluster to act on."""
    settings = parts.settings.current.controller
    modes: dict[str, str] = {key: settings.mode(key) for key in ("publish", "evict", "steer", "rebalance")}
    return modes if parts.fleet.cluster.watched else None
