"""One machine as it is now."""

import math

import msgspec

from elbowroom.backend.pod_readings import NO_PODS
from elbowroom.backend.readings import SIGNALS, Reading, Sample, ipc_of
from elbowroom.backend.sources import Source

_AVERAGE_SECONDS = 8.0  # the time constant: the last 20 s hold 92% of the weight
_NUMBERS = len(SIGNALS)


class System:
    """Made and moved on by `Fleet`."""

    __slots__ = (
        "__weakref__",
        "average",
        "clock_skew",
        "dropped_samples",
        "first_seen",
        "id",
        "observed_at",
        "pods",
        "pods_expire_at",
        "pods_observed_at",
        "pods_unknown",
        "sample",
        "socket_averages",
        "source",
        "stored_source",
        "uuid",
    )

    def __init__(self, source: Source, uuid: str, first_seen: float) -> None:
        self.source = source
        self.stored_source: Source | None = None
        self.uuid = uuid  # provisional until the store has answered, which `id` tells
        self.id: int | None = None
        self.first_seen = first_seen
        self.sample: Sample | None = None  # the latest, without its pods
        self.observed_at = -math.inf
        self.average = Reading()  # about the last 20 s
        self.socket_averages: tuple[Reading, ...] = ()
        self.pods = NO_PODS  # by the UID in their cgroup's name
        self.pods_observed_at = self.pods_expire_at = -math.inf
        self.pods_unknown: str | None = "the agent has not reported pods"  # why `pods` is empty, if it should not be
        self.clock_skew = 0.0  # seconds that the node's clock is ahead of the backend's
        self.dropped_samples: int | None = None

    @property
    def name(self) -> str:
        return self.source.claim.name

    @property
    def is_live(self) -> bool:
        """False for a node that comes from a trace."""
        return self.source.origin == "live"

    def why_pods_are_unknown(self, at: float) -> str | None:
        """None if `pods` can be believed at that time. Pods are read less often than the machine."""
        return self.pods_unknown or ("its agent has stopped reporting pods" if at > self.pods_expire_at else None)

    def advance(self, sample: Sample) -> None:
        weight = average_weight(sample.observed_at - self.observed_at, sample.duration)
        self.average = _blend(self.average, sample.machine, weight)
        before = {reading.socket: reading for reading in self.socket_averages}
        self.socket_averages = tuple([_blend(before.get(new.socket, new), new, weight) for new in sample.sockets])
        self.sample = sample if sample.pods is None else msgspec.structs.replace(sample, pods=None)
        self.observed_at = sample.observed_at
        self.clock_skew = sample.time_us / 1e6 - sample.observed_at


def average_weight(since_last: float, duration: float) -> float:
    """How far a new reading moves an average over about 20 s."""
    return 1 - math.exp(-max(since_last, duration) / _AVERAGE_SECONDS)


def _blend(old: Reading, new: Reading, weight: float) -> Reading:
    """The moving average. A signal that the newest reading lacks is absent, so that no old value lingers."""
    if (
        old.cpu_capacity != new.cpu_capacity
        or old.memory_capacity != new.memory_capacity
        or old.memory_traffic_source != new.memory_traffic_source
    ):
        return new  # another machine in effect, or another instrument
    values = msgspec.structs.astuple(new)
    numbers = [
        now if now is None or then is None else then + weight * (now - then)
        for then, now in zip(msgspec.structs.astuple(old), values[:_NUMBERS], strict=False)
    ]
    average = Reading(*numbers, *values[_NUMBERS:])
    ipc = None if new.ipc is None else ipc_of(average.instructions_per_second, average.cycles_per_second)
    return average if ipc is None else msgspec.structs.replace(average, ipc=ipc)
