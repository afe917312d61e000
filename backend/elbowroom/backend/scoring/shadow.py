"""Shadow mode's tally: whether the scheduler, left to itself, chose a node that we would have given full points."""

from collections import OrderedDict

from elbowroom.backend.fleet.cluster import Cluster, ClusterPod
from elbowroom.backend.scoring.signals import Rows
from elbowroom.backend.scoring.table import Table

_MAX_PENDING = 1024


class Shadow:
    def __init__(self, cluster: Cluster, table: Table) -> None:
        self.same = self.different = 0
        self._table = table
        self._ours: OrderedDict[str, Rows] = OrderedDict()  # by pod, until the watch shows its binding
        cluster.pod_listeners.append(self._pod_changed)

    def expect(self, pod: ClusterPod, best: Rows) -> None:
        self._ours[pod.key] = best
        self._ours.move_to_end(pod.key)
        if len(self._ours) > _MAX_PENDING:
            self._ours.popitem(last=False)

    def _pod_changed(self, _before: ClusterPod | None, after: ClusterPod | None) -> None:
        if after is not None and (ours := self._ours.pop(after.uid, None)) is not None:
            if self._table.rows.get(after.node or "", 0) in ours:
                self.same += 1
            else:
                self.different += 1
