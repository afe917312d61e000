"""Taints a node that is under pressure or has opted out, and evicts its borrowers one at a time."""

from typing import Literal

import lightkube
import msgspec
from lightkube.resources.core_v1 import Pod

from elbowroom.backend import names
from elbowroom.backend.fleet.cluster import ClusterNode, ClusterPod
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.kube.client import API_ERRORS, describe
from elbowroom.backend.kube.controller import calls
from elbowroom.backend.kube.controller.journal import Journal
from elbowroom.backend.kube.controller.mandate import Mandate
from elbowroom.backend.kube.controller.shared_ledger import SharedLedger
from elbowroom.backend.kube.controller.taints import Tainter
from elbowroom.backend.kube.controller.victims import Victim, Victims
from elbowroom.backend.oversubscription.eviction import Departures, candidate
from elbowroom.backend.oversubscription.ledger import Ledger
from elbowroom.backend.oversubscription.pressure import total_use

_ATTEMPTS = 8  # pods tried on one node in one round
_PASS_OVER_ROUNDS = 6


class Evictor:
    def __init__(
        self,
        client: lightkube.AsyncClient,
        mandate: Mandate,
        journal: Journal,
        neighbours: Neighbours,
        shared: SharedLedger,
    ) -> None:
        self._client, self._mandate, self._journal, self._shared = client, mandate, journal, shared
        self.departures = Departures(mandate.cluster)
        self._victims = Victims(mandate, neighbours, self.departures)
        self._tainter = Tainter(client, mandate, journal, "evict", names.PRESSURE_TAINT)
        self._rehearsal = Ledger()  # a dry run's evictions use up no real allowance
        self._passed_over: dict[str, float] = {}  # pod UIDs, and until when
        mandate.cluster.pod_listeners.append(self._pod_changed)

    def reset(self) -> None:
        self._tainter.reset()
        self._rehearsal = Ledger()
        self.departures.forget_rehearsal()

    def expire(self) -> None:
        now = self._mandate.clock()
        self._passed_over = {uid: until for uid, until in self._passed_over.items() if now < until}
        self._rehearsal.expire(self._mandate.settings(), now)
        self.departures.expire(now)

    def urgency(self, node: ClusterNode) -> float:
        """0 for a node that needs nothing. Memory comes before CPU and fuller before emptier, for the cluster's cap."""
        cpu, memory = self._pressed(node)
        if cpu or memory:
            use = total_use(self._mandate.fleet.nodes[node.name].average) or (0.0, 0.0)
            return 4 + use[1] if memory else 2 + use[0]
        return int(self._tainter.is_on(node) or bool(self._mandate.holders_to_drain(node)))

    async def tend(self, name: str) -> None:
        mandate = self._mandate
        node = mandate.cluster.nodes.get(name)
        if node is None:
            return
        taking_part, system = mandate.takes_part(node), mandate.witness(name)
        terms = mandate.lender.policy(name).terms
        over = [
            f"{each.resource} use has stayed over {each.watermark:.0%}"
            for each, on in zip(terms, self._pressed(node), strict=True)
            if on
        ]
        if mandate.holders_to_drain(node):
            over = ["the node has opted out, and pods still hold its offer"]
        inputs = {
            key: value
            for key, value in mandate.lender.offer(name).inputs.items()
            if key.endswith(("_used", "_capacity"))
        }

        def unchanged(live: calls.LiveNode) -> bool:
            return mandate.takes_part(msgspec.structs.replace(node, labels=live.labels)) == taking_part

        if over:
            if await self._tainter.set(node, True, " and ".join(over), inputs, unchanged):
                await self._evict_one(node)
        elif not (taking_part and mandate.awaits_agent(name)):
            calm = "use is back under the recovery level" if system else "the node has no fresh samples"
            await self._tainter.set(node, False, calm if taking_part else "the node has opted out", inputs)
            self.departures.forget_rehearsal(name)

    def _pressed(self, node: ClusterNode) -> tuple[bool, bool]:
        system = self._mandate.fleet.nodes.get(node.name)
        pressed = self._mandate.lender.pressure(system).pressed if system else (False, False)
        counts = any(pressed) and self._mandate.witness(node.name) and self._mandate.takes_part(node)
        return pressed if counts else (False, False)

    def _pod_changed(self, before: ClusterPod | None, after: ClusterPod | None) -> None:
        """A pod that ends by itself relieves a node too, and the last sample does not show it yet."""
        if (
            before is None
            or after is not None
            or not self._mandate.holds
            or self._mandate.settings().mode("evict") == "off"
        ):
            return
        system, lender = self._mandate.fleet.nodes.get(before.node or ""), self._mandate.lender
        if system and lender.pressure(system).seconds_over != [None, None]:
            self.departures.note(candidate(before, system, lender.settings().resources), self._mandate.clock())

    def _next(self, node: ClusterNode, ledger: Ledger) -> Victim | None:
        """The next victim, if the caps allow one. A cap that stands in the way is put on record."""
        settings, now, last = self._mandate.settings(), self._mandate.clock(), ledger.last_on(node.name)
        cap = ledger.node_cap(node.name, settings, now)
        if cap == "cooldown":
            return None

        def willing(pod: ClusterPod) -> bool:
            return pod.uid not in self._passed_over

        victim = self._victims.next_on(
            node, last, lambda pod: willing(pod) and not ledger.workload_capped(pod, settings, now)
        )
        if victim is None:
            victim, cap = self._victims.next_on(node, last, willing), cap or "evictions_per_workload"
        if victim is not None and cap is not None:
            self._journal.setback(victim.action, "refused", f"{cap} is reached", self._mandate.is_dry_run("evict"))
            return None
        return victim

    async def _evict_one(self, node: ClusterNode) -> None:
        mandate = self._mandate
        if mandate.is_dry_run("evict"):
            if victim := self._next(node, self._rehearsal):
                self._rehearsal.enter(victim.candidate.pod, mandate.clock())
                self.departures.note(victim.candidate, mandate.clock(), "rehearsed")
                self._journal.pretend(victim.action)
            return
        victim = self._next(node, self._shared.ledger)
        if victim is not None and not await self._shared.is_complete(mandate.settings()):
            cause = "the database, which knows of earlier evictions, cannot be read, so one eviction_window must pass"
            self._journal.setback(victim.action, "refused", cause)
            return
        for _ in range(_ATTEMPTS if victim else 0):
            victim = self._next(node, self._shared.ledger)
            if victim is None or await self._attempt(node, victim) == "stop":
                return

    async def _attempt(self, node: ClusterNode, victim: Victim) -> Literal["stop", "try another"]:
        mandate, ledger, pod = self._mandate, self._shared.ledger, victim.candidate.pod
        last, sent = ledger.last_on(node.name), False
        self._shared.enter(pod)
        try:
            await self._shared.save()  # first, so that a leader that dies in mid-call has been counted
            live_node = await calls.read_node(self._client, node.name)
            live = await self._client.get(Pod, pod.name, namespace=pod.namespace)
            # The watch can lag, and these calls took time. Decide again, on what was just read.
            current = msgspec.structs.replace(node, labels=live_node.labels, annotations=live_node.annotations)
            confirmed = self._victims.next_on(current, last, lambda other: other.uid == pod.uid)
            if confirmed is None or live_node.uid != node.uid or not self._is_unchanged(pod, live):
                return "stop"
            mandate.confirm("evict")
            sent, victim = True, confirmed
            await calls.evict(self._client, pod, live.metadata.resourceVersion if live.metadata else None)
        except lightkube.ApiError as error:
            sent = sent and error.status.code in (502, 503, 504)  # then it may have gone through all the same
            return self._refused(victim, error)
        except API_ERRORS as error:
            self._journal.setback(victim.action, "failed", describe(error) + (", so it may be evicted" if sent else ""))
            raise
        finally:
            if sent:  # also when no answer came
                self.departures.note(victim.candidate, mandate.clock(), "evicted")
            else:
                self._shared.void(pod)
        await self._journal.done(victim.action)
        return "stop"

    def _is_unchanged(self, pod: ClusterPod, live: Pod) -> bool:
        now = calls.live_pod(live)
        if now is None or now.terminating:
            return False
        return (now.uid, now.node) == (pod.uid, pod.node) and self._mandate.cluster.is_borrower(now)

    def _refused(self, victim: Victim, error: lightkube.ApiError) -> Literal["stop", "try another"]:
        if error.status.code in (404, 409):  # it has gone or changed, which the watch will show
            return "stop"
        mandate, text = self._mandate, describe(error)
        # Budgets answer 429, or 500 when two match. An admission webhook may say no to one pod in any words.
        protected = "budget" in text.lower() or "denied" in text.lower()
        self._journal.setback(victim.action, "refused" if protected else "failed", text)
        if not protected and (error.status.code or 500) >= 429:
            return "stop"  # the server's trouble, and no reason to take another pod
        self._passed_over[victim.candidate.pod.uid] = mandate.clock() + _PASS_OVER_ROUNDS * mandate.settings().period
        return "try another" if protected else "stop"
