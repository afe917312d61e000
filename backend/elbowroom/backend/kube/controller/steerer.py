"""Marks contended nodes, so that a scheduler with no extender prefers the others."""

import asyncio

import lightkube

from elbowroom.backend import names
from elbowroom.backend.kube.controller.journal import Journal
from elbowroom.backend.kube.controller.mandate import Mandate
from elbowroom.backend.kube.controller.taints import Tainter
from elbowroom.backend.oversubscription.steering import Steering
from elbowroom.backend.scoring.pipeline import Pipeline

_SLICE = 1000
_WRITES_A_ROUND = 50


class Steerer:
    def __init__(self, client: lightkube.AsyncClient, mandate: Mandate, journal: Journal, pipeline: Pipeline) -> None:
        self._mandate, self._pipeline = mandate, pipeline
        self._tainter = Tainter(client, mandate, journal, "steer", names.CONTENDED_TAINT)
        self._steering = Steering()

    def reset(self) -> None:
        self._tainter.reset()
        self._steering = Steering()

    async def sweep(self) -> None:
        mandate, nodes = self._mandate, dict(self._mandate.cluster.nodes)
        every, scores = list(nodes), dict[str, float]()
        for start in range(0, len(every), _SLICE):
            fresh = [name for name in every[start : start + _SLICE] if mandate.witness(name)]
            if fresh:
                scores |= dict(zip(fresh, self._pipeline.rank(fresh, guesses=False).scores.tolist(), strict=True))
            await asyncio.sleep(0)
        tainted = {name for name, node in nodes.items() if self._tainter.is_on(node)}
        wanted = self._steering.decide(scores, tainted, mandate.settings(), mandate.clock())
        median = self._steering.median
        lifts = [name for name in sorted(tainted - wanted) if not mandate.awaits_agent(name)]
        for name in [*lifts, *sorted(wanted - tainted)][:_WRITES_A_ROUND]:  # lifts first, to stay within the share
            score = scores.get(name)
            reason = "the node has no fresh samples"
            if score is not None:
                reason = f"its score is {score:.0f}, and the fleet's median {median:.0f}"
            await self._tainter.set(nodes[name], name in wanted, reason, {"score": score, "median": median})
