"""Puts our taints on nodes and lifts them. They are all `PreferNoSchedule`, so none can leave a pod Pending."""

from collections.abc import Callable
from typing import Any

import lightkube
from lightkube.models.core_v1 import Taint

from elbowroom.backend.fleet.cluster import ClusterNode
from elbowroom.backend.kube.client import describe
from elbowroom.backend.kube.controller.calls import LiveNode, Patch, change_node
from elbowroom.backend.kube.controller.journal import Action, Journal
from elbowroom.backend.kube.controller.mandate import Mandate, Switch


class Tainter:
    """One taint, under one switch."""

    def __init__(
        self, client: lightkube.AsyncClient, mandate: Mandate, journal: Journal, switch: Switch, key: str
    ) -> None:
        self._client, self._mandate, self._journal, self._key = client, mandate, journal, key
        self._switch: Switch = switch
        self._pretended: dict[str, bool] = {}  # by Node UID: what a dry run would have made of it

    def reset(self) -> None:
        self._pretended.clear()

    def is_on(self, node: ClusterNode) -> bool:
        if node.uid in self._pretended and self._mandate.is_dry_run(self._switch):
            return self._pretended[node.uid]
        return self._key in node.taints

    async def set(
        self,
        node: ClusterNode,
        wanted: bool,
        reason: str,
        inputs: dict[str, Any],
        still_right: Callable[[LiveNode], bool] = lambda live: True,
    ) -> bool:
        """Returns whether the node is now as wanted."""
        if self.is_on(node) == wanted:
            return True
        action = Action("taint" if wanted else "untaint", node, self._key, reason, inputs)
        if self._mandate.is_dry_run(self._switch):
            self._pretended[node.uid] = wanted
            self._journal.pretend(action)
            return True
        right = True

        def decide(live: LiveNode) -> Patch | None:
            nonlocal right
            self._mandate.confirm(self._switch)
            right = live.uid == node.uid and still_right(live)
            others = [taint for taint in live.taints if taint.key != self._key]
            if not right or (len(others) < len(live.taints)) == wanted:
                return None
            return {
                "spec": {"taints": [*others, Taint(key=self._key, effect="PreferNoSchedule")] if wanted else others}
            }

        try:
            if await change_node(self._client, node.name, decide):
                await self._journal.done(action)
        except lightkube.ApiError as error:
            if error.status.code != 404:
                self._journal.setback(action, "failed", describe(error))
            return False
        return right
