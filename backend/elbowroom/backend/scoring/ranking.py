"""The pipeline's answer about some nodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from elbowroom.backend.fleet.fleet import State
from elbowroom.backend.scoring.filters import Verdicts, reasons
from elbowroom.backend.scoring.inputs import Inputs
from elbowroom.backend.scoring.scorers import SCORERS
from elbowroom.backend.scoring.settings import Profile
from elbowroom.backend.scoring.signals import Column, Mask, Rows, some
from elbowroom.backend.scoring.table import ORIGINS
from elbowroom.backend.sources import Origin

_TIE = 1e-9
_SCORE_PER_POINT = 2


class NodeScore(msgspec.Struct, frozen=True, gc=False):
    node: str
    score: float
    state: State
    origin: Origin | None  # None for a node that never reported
    age: float | None
    stand_ins: tuple[str, ...]  # signals that the node lacks, for which the fleet's median was taken


@dataclass(frozen=True, slots=True)
class Ranking:
    """Arrays are in the order of `names`."""

    names: Sequence[str]
    scores: Column
    fresh: Mask
    verdicts: Verdicts
    parts: Mapping[str, Column]  # by scorer, for those that had a say
    profile_name: str
    profile: Profile
    inputs: Inputs
    now: float

    def order(self) -> Rows:
        """Best first: nodes that pass the filters, then by score, then the fresh."""
        return np.lexsort((~self.fresh, -self.scores, self.verdicts > 0))

    def best(self, allowed: Mask) -> Rows:
        """The tied best of the allowed. A node's measured score beats the same score given for want of one."""
        tied = allowed & (self.scores >= self.scores.max(where=allowed, initial=0.0) - _TIE)
        surely = tied & self.fresh
        return np.nonzero(surely if some(surely) else tied)[0]

    def points(self, allowed: Mask) -> Column:
        """0 to 10, not yet rounded. The scale is fixed, so that a small difference is never stretched."""
        behind = self.scores.max(where=allowed, initial=0.0) - self.scores
        return np.where(allowed, np.maximum(10 - behind / _SCORE_PER_POINT, 0), 0)

    def reasons(self) -> list[str]:
        """Why each node is refused, or nothing. Ask before the next await, while the figures still hold."""
        said = reasons(self.inputs, self.verdicts, self.profile.ceilings)
        for index in np.flatnonzero((self.verdicts > 0) & (self.inputs.about.origin > 0)).tolist():
            said[index] += f" ({ORIGINS[int(self.inputs.about.origin[index])]} data)"
        return said

    def origins(self) -> list[Origin]:
        """The kinds of data other than live among these nodes."""
        origin = self.inputs.about.origin
        return [ORIGINS[int(index)] for index in np.unique(origin) if index] if some(origin) else []

    def nodes(self, order: Rows) -> Iterator[NodeScore]:
        inputs = self.inputs
        signals = dict.fromkeys(signal for name in self.parts for signal in SCORERS[name].signals)
        lacking = {signal: mask for signal in signals if (mask := inputs.lacks(signal) & self.fresh).any()}
        flags = [(signal, mask.tolist()) for signal, mask in lacking.items()]
        scores, fresh, ages = self.scores.tolist(), self.fresh.tolist(), (self.now - inputs.about.observed_at).tolist()
        origins = inputs.about.origin.astype(int).tolist()
        for index in order.tolist():
            if math.isfinite(ages[index]):
                state: State = "fresh" if fresh[index] else "stale"
                stand_ins = tuple([signal for signal, lacks in flags if lacks[index]]) if flags else ()
                origin, age = ORIGINS[origins[index]], max(ages[index], 0.0)
                yield NodeScore(self.names[index], scores[index], state, origin, age, stand_ins)
            else:
                yield NodeScore(self.names[index], scores[index], "unknown", None, None, ())
