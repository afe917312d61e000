"""An in-memory fleet on a clock that the test turns."""

from elbowroom.backend.fleet.cluster import Cluster, ClusterNode, ClusterPod
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.pod_readings import PodReading, PodReadings, PodTable
from elbowroom.backend.readings import Reading, Sample
from elbowroom.backend.sources import Claim, Source, Topology
from elbowroom.v1.identity import derive_uuid

GIB = 2**30


class Bench:
    def __init__(self):
        self.now = 1_800_000_000.0
        self.cluster = Cluster(watched=True)
        self.cluster.synced = True
        self.fleet = Fleet(self.cluster)

    def clock(self):
        return self.now

    def system(self, name="node", uuid=None, model="Test CPU", **fields):
        source = Source(Claim(uuid or derive_uuid("test", name), name), Topology(cpu_model=model), **fields)
        return self.fleet.admit(source, self.now)

    def sample(self, pods=None, seconds=15.0, **machine):
        """The next sample, `seconds` on. `pods` maps a UID to its reading's fields."""
        self.now += seconds
        machine = {"cpu_capacity": 16, "cpu_used": 8, "memory_capacity": 64 * GIB, "memory_used": 16 * GIB} | machine
        if pods is not None:
            pods = PodReadings(seconds, PodTable.of(PodReading(uid, **fields) for uid, fields in pods.items()))
        return Sample(round(self.now * 1e6), self.now, seconds, Reading(**machine), (), pods)

    def report(self, system, pods=None, **fields):
        return self.fleet.observe(system, self.sample(pods, **fields))

    def bind(self, uid, workload=None, node="node", **fields):
        self.cluster.put_node(ClusterNode(node))
        pod = ClusterPod(**{"uid": uid, "name": uid, "node": node, "workload": workload, "started_at": 0.0} | fields)
        self.cluster.put_pod(pod)
        return pod
