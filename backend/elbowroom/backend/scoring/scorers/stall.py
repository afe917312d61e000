"""100 x (1 - the worst of the pressures and the stolen share): time that tasks on the node already spend waiting."""

import math

import numpy as np

from elbowroom.backend.scoring.inputs import Inputs
from elbowroom.backend.scoring.signals import Column
from elbowroom.backend.scoring.typical import filled


def score(inputs: Inputs) -> Column | None:
    if math.isnan(inputs.typical.pressure) and math.isnan(inputs.typical.stolen):
        return None
    worst: Column = np.minimum(np.fmax(*_shares(inputs)), 1)
    return 100 * (1 - worst)


def describe(inputs: Inputs) -> str:
    named = zip(("worst pressure", "stolen"), _shares(inputs), strict=True)
    return ", ".join(f"{name} {share[0]:.0%}" for name, share in named if not np.isnan(share[0]))


def _shares(inputs: Inputs) -> tuple[Column, Column]:
    machine, typical = inputs.machine, inputs.typical
    return filled(machine.pressure, typical.pressure), filled(machine.stolen, typical.stolen)
