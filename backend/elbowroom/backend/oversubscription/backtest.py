"""Policies judged on history, by the code that the server runs. A policy is handed one sample at a time, in order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from elbowroom.backend.oversubscription.outlook import Outlook, Pair, Period, capacity_of, protected_use
from elbowroom.backend.oversubscription.policies.base import DAY, HOUR, Policy, worth_publishing
from elbowroom.backend.readings import Sample

HINDSIGHT = "hindsight"
_STEP = 300.0  # every policy is judged at the same moments, against five-minute means
_ROUNDING = 1e-9

Shares = NDArray[np.float64]  # a row for each judged moment, and a column each for CPU and memory


class _Row(NamedTuple):
    time: float
    duration: float
    use: Pair
    capacity: Pair
    ends_step: bool


class History:
    """One node's protected use."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._rows: list[_Row] = []
        period, steps = Period(), []
        for sample in samples:
            if (use := protected_use(sample.machine)) is not None:
                time, capacity = sample.observed_at, capacity_of(sample.machine)
                mean = period.add(time, sample.duration, use, _STEP)
                self._rows.append(_Row(time, sample.duration, use, capacity, mean is not None))
                if mean is not None:
                    steps.append((time, *mean[1], *capacity))
        table = np.array(steps).reshape(-1, 5)
        self.times, self._uses, self.capacities = table[:, 0], table[:, 1:3], table[:, 3:]

    @property
    def is_measured(self) -> bool:
        return bool(self._rows)

    def offers(self, policy: Policy) -> Shares:
        """With the warm-up cut. The other cuts rest on pods and on settings for the node, which history lacks."""
        offers, outlook, period, length = [], None, Period(), policy.terms[0].step
        for time, duration, use, capacity, ends_step in self._rows:
            if outlook is None or not outlook.fits(policy, capacity, time):
                outlook, period = Outlook.begin(policy, capacity), Period()
            if mean := period.add(time, duration, use, length):
                outlook.step(policy, time, *mean)
            if ends_step:
                (cpu, memory), trust = outlook.offers or (0.0, 0.0), outlook.trust(policy)
                offers.append((cpu * trust, memory * trust))
        return np.array(offers).reshape(-1, 2)

    def next_hour_peaks(self) -> Shares:
        """NaN where the history ends, or breaks off, within the hour."""
        times, count = self.times, len(self.times)
        firsts, ends = np.arange(1, count + 1), np.searchsorted(times, times + HOUR + _STEP / 2, side="right")
        padded = np.vstack([self._uses, np.zeros((1, 2))])
        peaks = np.maximum.reduceat(padded, np.column_stack([firsts, ends]).ravel())[::2] if count else padded[:0]
        peaks[(ends == firsts) | (times[ends - 1] < times + HOUR / 2) | (times + HOUR - _STEP / 2 > times[-1:])] = (
            np.nan
        )
        return peaks


class Figures(msgspec.Struct, frozen=True):
    lent_percent: float  # of capacity
    violated_percent: float  # of steps
    violated_percent_p90_node: float
    changes_per_day: float  # of over 10%, on one node


class Verdict(msgspec.Struct, frozen=True):
    policy: str
    nodes: int
    steps: int
    cpu: Figures | None  # None when no node has enough history
    memory: Figures | None


class Backtest:
    """Takes nodes one by one, so that a fleet's history need not fit in memory."""

    def __init__(self, policies: Sequence[Policy], watermark: float, skip: float = DAY) -> None:
        self._policies, self._watermark, self._skip = policies, watermark, skip
        # For each node: steps, then the sums of offers, violations and changes, each for both resources.
        self._sums: dict[str, list[Shares]] = {name: [] for name in (*(p.name for p in policies), HINDSIGHT)}

    def add(self, history: History) -> dict[str, Shares]:
        """Returns each policy's offers, the skipped first ones included."""
        offers = {policy.name: history.offers(policy) for policy in self._policies}
        peaks = history.next_hour_peaks()
        judged = (history.times - history.times[:1] >= self._skip) & ~np.isnan(peaks[:, 0])
        if judged.any():
            for name, shares in (offers | {HINDSIGHT: np.maximum(0.0, self._watermark - peaks)}).items():
                made = shares[judged]
                violated = (made > 0) & (made + peaks[judged] > self._watermark + _ROUNDING)
                changes = [_changes(column) for column in made.T.tolist()]
                self._sums[name].append(np.array([[len(made)] * 2, made.sum(0), violated.sum(0), changes]))
        return offers

    def verdicts(self) -> list[Verdict]:
        return [_verdict(name, np.array(sums)) for name, sums in self._sums.items()]


def _changes(offers: list[float]) -> int:
    shown, count = offers[0], 0
    for offer in offers:
        if worth_publishing(shown, offer):
            shown, count = offer, count + 1
    return count


def _verdict(policy: str, sums: Shares) -> Verdict:
    if not len(sums):
        return Verdict(policy, 0, 0, None, None)
    steps, lent, violated, changes = sums.sum(0)
    worst = np.percentile(sums[:, 2] / sums[:, 0], 90, axis=0)
    columns = np.array([100 * lent / steps, 100 * violated / steps, 100 * worst, changes / steps * DAY / _STEP])
    cpu, memory = (Figures(*column) for column in columns.T.tolist())
    return Verdict(policy, len(sums), int(steps[0]), cpu, memory)
