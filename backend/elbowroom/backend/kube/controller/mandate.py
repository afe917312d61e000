"""Whether the controller may act, and on whose data. Any await can change the answers, so ask right before a write."""

from collections.abc import Callable
from typing import Literal

from elbowroom.backend.fleet.cluster import ClusterNode, ClusterPod
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.system import System
from elbowroom.backend.kube.controller.calls import published_resources
from elbowroom.backend.leadership import Leadership
from elbowroom.backend.oversubscription.lender import Lender
from elbowroom.backend.oversubscription.settings import ControllerSettings

Switch = Literal["publish", "evict", "steer"]
_RECONNECT_SECONDS = 30.0  # agents find a backend that has just started within this


class MandateLostError(Exception):
    """Ends a round: this replica no longer leads, its watch has lost the API server, or the action was switched off."""


class Mandate:
    def __init__(
        self,
        fleet: Fleet,
        lender: Lender,
        settings: Callable[[], ControllerSettings],
        leadership: Leadership,
        clock: Callable[[], float],
    ) -> None:
        self.fleet, self.cluster, self.lender = fleet, fleet.cluster, lender
        self.settings, self.leadership, self.clock = settings, leadership, clock
        self._started_at = clock()

    @property
    def holds(self) -> bool:
        return self.leadership.leading and self.cluster.synced

    def confirm(self, switch: Switch) -> None:
        if not self.holds or self.settings().mode(switch) != "on":
            raise MandateLostError

    def is_dry_run(self, switch: Switch) -> bool:
        return self.settings().mode(switch) == "dry-run"

    def is_off_limits(self, node: str) -> bool:
        """A trace that happens to use a real node's name must not move real pods."""
        system = self.fleet.nodes.get(node)
        return system is not None and not system.is_live and not self.settings().replayed_nodes

    def witness(self, node: str) -> System | None:
        """The system whose samples may be acted on for this node."""
        system = self.fleet.nodes.get(node)
        return system if self.fleet.state(system, self.clock()) == "fresh" and not self.is_off_limits(node) else None

    def awaits_agent(self, node: str) -> bool:
        """Just after a start every node looks stale. Undoing and redoing all writes for that would be a storm."""
        early = self.clock() - self._started_at < min(_RECONNECT_SECONDS, self.fleet.stale_after)
        return early and self.witness(node) is None

    def takes_part(self, node: ClusterNode) -> bool:
        return self.lender.settings().policy_for(node.labels).takes_part(node.labels)

    def holders_to_drain(self, node: ClusterNode) -> list[ClusterPod]:
        """The pods that still hold the offer of a node that has opted out."""
        if not node.annotations or self.takes_part(node) or self.is_off_limits(node.name):
            return []
        if self.settings().mode("publish") not in ("on", self.settings().mode("evict")):
            return []  # with the offer still on show, new holders would take the evicted ones' place
        # A kubelet can write its node's annotations, so a name there is not enough to make a pod a borrower.
        ours = published_resources(node.annotations) & self.lender.settings().resource_names
        pods = self.cluster.pods_on(node.name).values() if ours else ()
        return [pod for pod in pods if self.cluster.is_borrower(pod) and any(map(pod.requests.amount, ours))]
