"""Publishes offers as extended resources, and takes them back."""

import asyncio
import math

import lightkube
import msgspec

from elbowroom.backend import names
from elbowroom.backend.fleet.cluster import ClusterNode, ClusterPod, Resources
from elbowroom.backend.kube.client import describe
from elbowroom.backend.kube.controller.calls import LiveNode, Patch, change_node, published_resources, resources_patch
from elbowroom.backend.kube.controller.journal import Action, Journal, Kind
from elbowroom.backend.kube.controller.mandate import Mandate
from elbowroom.backend.oversubscription.eviction import Departures
from elbowroom.backend.oversubscription.publishing import Shown, amounts_to_write

_SLICE = 20
_NODES_A_ROUND = 1000  # besides those that changed; a larger cluster takes turns
_WRITES_A_ROUND = 200
_RETRY_ROUNDS = 3  # a node that cannot be written to waits, so that it does not keep the others from their turn


class _Write(msgspec.Struct, frozen=True):
    amounts: dict[str, int | None]
    result: Shown
    lowers: bool
    action: Action


class Publisher:
    def __init__(
        self, client: lightkube.AsyncClient, mandate: Mandate, journal: Journal, departures: Departures
    ) -> None:
        self._client, self._mandate, self._journal, self._departures = client, mandate, journal, departures
        self._pretended: dict[str, Shown] = {}  # by Node UID: what a dry run would have made of it
        self._lowered: dict[str, tuple[float, Shown]] = {}  # until when it may not rise, from what
        self._retry_at: dict[str, float] = {}
        self._turns: list[str] = []
        self._changed: set[str] = set()
        mandate.cluster.node_listeners.append(self._node_changed)
        mandate.cluster.pod_listeners.append(self._pod_changed)

    def reset(self) -> None:
        self._pretended.clear()
        self._lowered.clear()

    async def sweep(self) -> None:
        """Where a round cannot write all, taking back comes before offering more."""
        now, cluster = self._mandate.clock(), self._mandate.cluster
        self._lowered = {name: entry for name, entry in self._lowered.items() if now < entry[0]}
        self._retry_at = {name: time for name, time in self._retry_at.items() if now < time}
        if not self._turns or len(cluster.nodes) <= _NODES_A_ROUND:
            self._turns = list(cluster.nodes)
        batch, self._changed = self._changed.union(self._turns[:_NODES_A_ROUND]), set()
        del self._turns[:_NODES_A_ROUND]
        due = []
        for count, name in enumerate(batch, 1):
            if write := self._plan_from_watch(name):
                due.append((not write.lowers, name))
            if count % _SLICE == 0:
                await asyncio.sleep(0)
        self._changed.update(name for _, name in due)  # until a round finds them as they should be
        for _, name in sorted(due)[:_WRITES_A_ROUND]:
            await self.publish(name)
            await asyncio.sleep(0)

    async def publish(self, name: str) -> None:
        mandate = self._mandate
        write = None if mandate.settings().mode("publish") == "off" else self._plan_from_watch(name)
        if write is None:
            return
        node = write.action.node
        if mandate.is_dry_run("publish"):
            self._pretended[node.uid] = write.result
            self._journal.pretend(write.action)
        else:
            write = await self._write(write)
        if write is not None and write.lowers:
            self._lowered[name] = mandate.clock() + mandate.settings().rise_after, write.result

    def _node_changed(self, name: str) -> None:
        if name in self._mandate.cluster.nodes:
            self._changed.add(name)
        else:
            self._changed.discard(name)

    def _pod_changed(self, before: ClusterPod | None, after: ClusterPod | None) -> None:
        if (before is None or after is None) and (pod := before or after):
            self._node_changed(pod.node or "")

    async def _write(self, planned: _Write) -> _Write | None:
        node, write = planned.action.node, planned

        def decide(live: LiveNode) -> Patch | None:
            nonlocal write
            self._mandate.confirm("publish")
            current = msgspec.structs.replace(node, uid=live.uid, labels=live.labels)
            anew = self._plan(current, Shown(live.capacity, live.allocatable, published_resources(live.annotations)))
            write = anew or write
            return resources_patch(anew.amounts, anew.result.published) if anew else None

        try:
            if not await change_node(self._client, node.name, decide):
                return None
        except lightkube.ApiError as error:
            self._retry_at[node.name] = self._mandate.clock() + _RETRY_ROUNDS * self._mandate.settings().period
            if error.status.code != 404:
                self._journal.setback(write.action, "failed", describe(error))
            return None
        await self._journal.done(write.action)
        return write

    def _plan_from_watch(self, name: str) -> _Write | None:
        node = self._mandate.cluster.nodes.get(name)
        if node is None or name in self._retry_at:
            return None
        shown = self._pretended.get(node.uid)
        if shown is None:
            if names.OVERSUBSCRIPTION_LABEL not in node.labels and names.PUBLISHED_ANNOTATION not in node.annotations:
                return None
            capacity, allocatable = (dict((each or Resources()).extended) for each in (node.capacity, node.allocatable))
            shown = Shown(capacity, allocatable, published_resources(node.annotations))
        return self._plan(node, shown)

    def _plan(self, node: ClusterNode, shown: Shown) -> _Write | None:
        mandate, settings = self._mandate, self._mandate.lender.settings()
        policy = settings.policy_for(node.labels)
        amounts: dict[str, int] = {}
        offer, may_rise = None, False
        if policy.takes_part(node.labels):
            if mandate.awaits_agent(node.name):
                return None
            offer = mandate.lender.offer(node.name)
            believed = mandate.witness(node.name) is not None
            if not (shown.published or (believed and offer.stepped)):
                return None
            amounts = dict(zip(settings.resources, offer.amounts if believed else (0, 0), strict=True))
            # What someone else lowered, as a kubelet does when it registers anew, is put back at once.
            until, lowered_to = self._lowered.get(node.name, (-math.inf, shown))
            may_rise = offer.stepped and (mandate.clock() >= until or lowered_to.capacity != shown.capacity)
        held = self._held(node, {*amounts, *shown.published}, stopping=not any(amounts.values()))
        writes = amounts_to_write(policy, shown, amounts, held, may_rise)
        if not writes:
            return None
        why = "the node has opted out" if offer is None else offer.reason
        if offer is not None and mandate.is_off_limits(node.name):
            why = "its only samples are replayed ones"
        change = ", ".join(f"{name}={'none' if amount is None else amount}" for name, amount in sorted(writes.items()))
        inputs = {
            "written": writes,
            "offer": amounts,
            "held": held,
            "shown": {n: shown.capacity.get(n) for n in writes},
        }
        kind: Kind = "publish" if any(amounts.values()) else "withdraw"
        action = Action(
            kind, node, ",".join(sorted(writes)), f"{change}; {why}", inputs | (offer.inputs if offer else {})
        )
        if foreign := shown.foreign(amounts.keys()):
            cause = f"something else publishes {foreign[0]} here: stop that and remove it, or rename ours"
            self._journal.setback(action, "refused", cause, mandate.is_dry_run("publish"))
            return None
        lowers = any((amount or 0) < shown.capacity.get(name, 0) for name, amount in writes.items())
        return _Write(writes, shown.after(writes), lowers, action)

    def _held(self, node: ClusterNode, resources: set[str], stopping: bool) -> dict[str, int]:
        """Terminating pods count, but for one that we evicted and whose owner is replacing it.

        Were its share still on show when it ended, the scheduler would bind the replacement there within milliseconds.
        """
        held = dict.fromkeys(resources, 0)
        for pod in self._mandate.cluster.pods_on(node.name).values():
            if pod.requests.extended and not (stopping and pod.workload and self._departures.was_evicted(pod)):
                for name, amount in pod.requests.extended:
                    if name in held:
                        held[name] += amount
        return held
