"""100 / (1 + u^3), u being utilisation after adding the pod: nearly flat while there is room, and steep near full.

u is never clamped, so that of two overloaded nodes the less overloaded still wins.
"""

import math
from typing import NamedTuple

import numpy as np

from elbowroom.backend.scoring.bandwidth import BYTES_PER_CPU
from elbowroom.backend.scoring.inputs import Inputs
from elbowroom.backend.scoring.signals import Column, some
from elbowroom.backend.scoring.typical import filled


class _Use(NamedTuple):
    used: Column
    placed: Column
    pod: float
    capacity: Column

    def share(self) -> Column:
        return (self.used + self.placed + self.pod) / self.capacity

    def score(self) -> Column:
        u = self.share()
        return 100 / (1 + u * u * u)

    def describe(self, unit: str, size: float, used: str = "used") -> str:
        terms = [f"{self.used[0] / size:.2f} {used}"]
        terms += [f"{self.placed[0] / size:.2f} just placed"] if self.placed[0] else []
        terms += [f"{self.pod / size:.2f} for the pod"] if self.pod else []
        return f"{' + '.join(terms)} of {self.capacity[0] / size:.4g} {unit} = {self.share()[0]:.0%}"


def cpu(inputs: Inputs) -> Column | None:
    return None if math.isnan(inputs.typical.cpu_share) else _cpu(inputs).score()


def memory(inputs: Inputs) -> Column | None:
    return None if math.isnan(inputs.typical.memory_share) else _memory(inputs).score()


def bandwidth(inputs: Inputs) -> Column | None:
    """On the worst socket, with the pod's traffic spread evenly over the sockets."""
    return None if math.isnan(inputs.typical.traffic) else _bandwidth(inputs).score()


def describe_cpu(inputs: Inputs) -> str:
    return _cpu(inputs).describe("CPUs", 1)


def describe_memory(inputs: Inputs) -> str:
    return _memory(inputs).describe("GiB", 2**30)


def describe_bandwidth(inputs: Inputs) -> str:
    used = "used"
    if inputs.lacks("memory_traffic")[0]:
        used = "typical for its busy CPUs"
    elif inputs.bus.estimated[0]:
        used = "estimated"
    elif inputs.bus.worst_traffic[0] > 1.005 * inputs.bus.traffic[0]:
        used = f"if every socket were as busy as the worst ({inputs.bus.traffic[0] / 1e9:.2f} in all)"
    return _bandwidth(inputs).describe("GB/s", 1e9, used)


def _cpu(inputs: Inputs) -> _Use:
    capacity = inputs.cpu_capacity()
    used = filled(inputs.machine.cpu_used, inputs.typical.cpu_share * capacity)
    return _Use(used, inputs.placed.cpu, inputs.demand.cpu, capacity)


def _memory(inputs: Inputs) -> _Use:
    capacity = filled(inputs.machine.memory_capacity, inputs.typical.memory_capacity)
    used = filled(inputs.machine.memory_used, inputs.typical.memory_share * capacity)
    return _Use(used, inputs.placed.memory, inputs.demand.memory, capacity)


def _bandwidth(inputs: Inputs) -> _Use:
    about, typical = inputs.about, inputs.typical
    used, capacity = inputs.traffic(worst=True), inputs.bandwidth()
    borrowed = used != inputs.bus.worst_traffic
    if some(borrowed) and not math.isnan(typical.bandwidth_per_cpu):
        # Traffic taken from other machines is held against their capacity, which only counters could have raised.
        assumed = borrowed & (about.share > 0) & (capacity == about.bandwidth)
        capacity = np.where(assumed, about.socket_cpus * typical.bandwidth_per_cpu, capacity)
    capacity = filled(capacity, typical.cpu_capacity * BYTES_PER_CPU, BYTES_PER_CPU)
    return _Use(used, inputs.placed_traffic(), inputs.question.traffic, capacity)
