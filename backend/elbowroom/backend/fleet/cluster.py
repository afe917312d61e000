"""What the Kubernetes API says about nodes and pods, reduced to what decisions need."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from elbowroom.backend import names
from elbowroom.backend.fleet.constraints import Constraints, PodTerm, Taint
from elbowroom.backend.fleet.generations import Generations
from elbowroom.backend.pod_readings import PodDescription


class Resources(msgspec.Struct, frozen=True, gc=False):
    cpu_millicores: int = 0
    memory_bytes: int = 0
    extended: tuple[tuple[str, int], ...] = ()  # every other resource, sorted by name

    def amount(self, resource: str) -> int:
        """How much of an extended resource."""
        return next((amount for name, amount in self.extended if name == resource), 0)


class ClusterPod(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A pod that has not finished: one from the watch, or one that a scheduler is asking about."""

    uid: str = ""
    namespace: str = "default"
    name: str = ""
    node: str | None = None
    workload: str | None = None  # "namespace/Kind/name" of its topmost owner, such as "shop/Deployment/web"
    requests: Resources = Resources()
    bandwidth: float | None = None  # its annotation, in bytes a second
    config_hash: str | None = None  # a static pod's cgroup goes by this
    evictable: bool = False  # by label, or by Volcano's annotation
    essential: bool = False  # DaemonSet, static or critical: never a borrower
    priority: int = 0
    grace_seconds: int = 30
    started_at: float | None = None  # when its containers began to run
    terminating: bool = False
    role: str = ""  # what tells it from its owner's other kinds of pod
    overhead_bytes: int = 0  # the memory that its RuntimeClass adds, as for a VM
    evict_last: bool = False  # it carries an autoscaler's annotation against disruption
    unbounded: bool = False  # its main container named no memory, so the others' amounts do not bound it
    admission: str = ""  # names the webhook's call that made it a borrower
    constraints: Constraints | None = None  # kept only until it is bound
    passed_over: bool = False  # the scheduler has found no node for it
    release: str = ""  # tells one version of its workload from the next
    movable: str | None = None  # its label of that name
    repels: tuple[PodTerm, ...] = ()  # the pods that its anti-affinity keeps away

    @property
    def eviction_rank(self) -> tuple[bool, int]:
        """No borrower goes while one of a lower rank could."""
        return self.evict_last, self.priority

    @property
    def cgroup_uid(self) -> str:
        """The UID under which an agent reports it."""
        return self.config_hash or self.uid

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def key(self) -> str:
        """What tells it from other pods, also when it was written by hand and has no UID."""
        return self.uid or self.full_name


def traced_pod(node: str, pod: PodDescription) -> ClusterPod:
    """A pod that a trace describes, as the watch would show it while it runs."""
    return ClusterPod(
        uid=pod.uid,
        namespace=pod.namespace or "default",
        name=pod.name or pod.uid,
        node=node,
        workload=pod.workload,
        requests=Resources(round(1000 * (pod.cpu_requested or 0)), round(pod.memory_requested or 0)),
        evictable=bool(pod.borrower),
        started_at=0.0,
        release=pod.release or "",
    )


class ClusterNode(msgspec.Struct, frozen=True):
    name: str
    uid: str = ""
    system_uuid: str | None = None  # nodeInfo.systemUUID, in lower case
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}  # only those under elbowroom.io/
    capacity: Resources | None = None
    allocatable: Resources | None = None
    taints: tuple[str, ...] = ()  # their keys
    unschedulable: bool = False
    machine_id: str | None = None  # nodeInfo.machineID, in lower case
    barriers: tuple[Taint, ...] = ()  # the taints that keep pods off, a cordon's among them


class Cluster:
    """The watch's view. Without a watch it stays empty, and `watched` is False."""

    def __init__(self, watched: bool = False) -> None:
        self.watched = watched
        self._synced = self.was_synced = False  # once listed, the view still serves while the API server is away
        self.nodes: dict[str, ClusterNode] = {}
        self.offer_resources = frozenset({names.CPU_RESOURCE, names.MEMORY_RESOURCE})
        self.memory_resource = names.MEMORY_RESOURCE
        self.pods: dict[str, ClusterPod] = {}  # bound pods, by UID
        self.unbound: dict[str, ClusterPod] = {}  # those without a node that may be borrowers, likewise
        self.admitted: dict[str, tuple[float, ClusterPod]] = {}  # converted but not yet seen, by admission, with when
        self._pods_by_node: dict[str, dict[str, ClusterPod]] = {}
        self._may_borrow: dict[str, dict[str, ClusterPod]] = {}  # a part of those, so that a sample need not scan all
        self.owners: dict[str, str] = {}  # each ReplicaSet and Job, with its controller or else itself, as workloads
        self.changes = Generations()  # of a Node, or of the pods on it

    @property
    def synced(self) -> bool:
        """Both lists have been read whole, and the watch has not lost the API server since."""
        return self._synced

    @synced.setter
    def synced(self, synced: bool) -> None:
        self._synced, self.was_synced = synced, self.was_synced or synced

    def pods_on(self, node: str) -> Mapping[str, ClusterPod]:
        """A node's pods, by the UID under which its agent reports them."""
        return self._pods_by_node.get(node, {})

    def borrowers_on(self, node: str) -> Mapping[str, ClusterPod]:
        """The borrowers among `pods_on`."""
        return {uid: pod for uid, pod in self._may_borrow.get(node, {}).items() if self.is_borrower(pod)}

    def holders_on(self, node: str) -> Iterable[ClusterPod]:
        """At least those of `pods_on` that request more than CPU and memory."""
        return self._may_borrow.get(node, {}).values()

    def on_their_way(self) -> Iterator[ClusterPod]:
        """The borrowers that are about to be bound."""
        yield from (pod for pod in self.unbound.values() if not pod.passed_over and self.is_borrower(pod))
        yield from (pod for _, pod in self.admitted.values())

    def is_borrower(self, pod: ClusterPod) -> bool:
        if pod.essential:
            return False
        extended = pod.requests.extended
        return pod.evictable or (bool(extended) and any(n > 0 and key in self.offer_resources for key, n in extended))

    def describe(self, uid: str, pod: ClusterPod) -> PodDescription:
        requested = pod.requests.cpu_millicores / 1000, float(pod.requests.memory_bytes)
        borrower, release = self.is_borrower(pod), pod.release or None
        return PodDescription(uid, pod.namespace, pod.name, pod.workload, borrower, *requested, release)

    def use_offer_resources(self, resources: frozenset[str], memory: str = names.MEMORY_RESOURCE) -> None:
        """A pod that requests one of these is a borrower. `memory` is the one that stands for memory."""
        for name in self._may_borrow if (resources, memory) != (self.offer_resources, self.memory_resource) else ():
            self.changes.stamp(name)
        self.offer_resources, self.memory_resource = resources, memory

    def put_node(self, node: ClusterNode) -> bool:
        """Returns whether that changed anything."""
        if self.nodes.get(node.name) == node:
            return False
        self.nodes[node.name] = node
        self.changes.stamp(node.name)
        return True

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None) is not None:
            self.changes.stamp(name)

    def put_pod(self, pod: ClusterPod) -> bool:
        """Returns whether that changed a bound pod."""
        before = self.pods.get(pod.uid)
        self.admitted.pop(pod.admission, None)
        self.unbound.pop(pod.uid, None)
        if pod.node is None and (pod.evictable or pod.requests.extended) and not pod.terminating:
            self.unbound[pod.uid] = pod
        if pod.node is None or before == pod:
            return False
        if before is not None:
            self._unfile(before)
        self.pods[pod.uid] = pod
        self._pods_by_node.setdefault(pod.node, {})[pod.cgroup_uid] = pod
        if pod.evictable or pod.requests.extended:
            self._may_borrow.setdefault(pod.node, {})[pod.cgroup_uid] = pod
        self.changes.stamp(pod.node)
        return True

    def remove_pod(self, uid: str) -> None:
        self.unbound.pop(uid, None)
        before = self.pods.pop(uid, None)
        if before is not None:
            self._unfile(before)

    def _unfile(self, pod: ClusterPod) -> None:
        self.changes.stamp(pod.node or "")
        for index in (self._pods_by_node, self._may_borrow):
            neighbours = index.get(pod.node or "", {})
            if neighbours.get(pod.cgroup_uid) is pod:  # a static pod's new mirror may already stand in its place
                del neighbours[pod.cgroup_uid]
            if not neighbours:
                index.pop(pod.node or "", None)
