"""100 / (1 + x / the fleet's median x), for signals that have no capacity to be measured against. Lowest x wins."""

import math

from elbowroom.backend.scoring.inputs import Inputs, known
from elbowroom.backend.scoring.signals import Column
from elbowroom.backend.scoring.typical import filled


def cache(inputs: Inputs) -> Column | None:
    """x is L3 misses a second for each byte of L3."""
    scale = inputs.typical.misses_per_l3_byte
    return None if math.isnan(scale) else 100 / (1 + _misses_per_byte(inputs) / scale)


def per_ipc(inputs: Inputs) -> Column | None:
    """x is (memory reads + writes) / IPC."""
    scale = inputs.typical.traffic_per_ipc
    return None if math.isnan(scale) else 100 / (1 + _traffic(inputs) / _ipc(inputs) / scale)


def describe_cache(inputs: Inputs) -> str:
    times = _misses_per_byte(inputs)[0] / inputs.typical.misses_per_l3_byte
    return f"L3 misses for each byte of L3 are {times:.2f} times the fleet's median"


def describe_per_ipc(inputs: Inputs) -> str:
    traffic, ipc, scale = _traffic(inputs)[0] / 1e9, _ipc(inputs)[0], inputs.typical.traffic_per_ipc / 1e9
    return f"{traffic:.2f} GB/s / IPC {ipc:.2f} = {traffic / ipc:.2f}; the fleet's median is {scale:.2f}"


def _misses_per_byte(inputs: Inputs) -> Column:
    typical = inputs.typical
    size = filled(inputs.bus.l3_bytes, typical.l3_bytes, 1.0)
    placed = inputs.placed.socket_cpu * known(typical.misses_per_cpu)
    return filled(inputs.bus.l3_misses / size, typical.misses_per_l3_byte) + placed / size


def _traffic(inputs: Inputs) -> Column:
    return inputs.traffic(worst=False) + inputs.placed_traffic()


def _ipc(inputs: Inputs) -> Column:
    return filled(inputs.bus.ipc, inputs.typical.ipc)
