"""Policies judged on history, by the code that the server runs. A policy is handed one sample at a time, in order."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from elbowroom.backend.oversubscription.outlook import Outlook, Pair, Period, capacity_of, protected_use
from elbowroom.backend.oversubscription.policies.base import DAY, HOUR, Policy, worth_publishing
from elbowroom.backend.readings import Reading, Sample

HINDSIGHT = "hindsight"
_STEP = 300.0  # every policy is judged at the same moments, against five-minute means
_ROUNDING = 1e-9

Shares = NDArray[np.float64]  # a row for each judged moment, and a column each for CPU and memory
_Use = tuple[float | None, float | None]


class _Row(NamedTuple):
    time: float
    duration: float
    use: Pair
    capacity: Pair
    ends_step: bool


class History:
    """One node's protected use, of CPU, of memory or of both, as `resources` says."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        measured = [(sample.observed_at, sample.duration, *_shares(sample.machine)) for sample in samples]
        self.resources = _judged_resources([use for _, _, use, _ in measured])
        self._rows: list[_Row] = []
        period, steps = Period(), []
        for time, duration, use, capacity in measured:
            if all(share is not None or not needed for share, needed in zip(use, self.resources, strict=True)):
                # A policy steps both resources, each by itself. What it makes of the stand-in is thrown away.
                cpu, memory = self.resources
                known = (use[0] or 0.0) * cpu, (use[1] or 0.0) * memory
                capacity = capacity[0] * cpu, capacity[1] * memory
                mean = period.add(time, duration, known, _STEP)
                self._rows.append(_Row(time, duration, known, capacity, mean is not None))
                if mean is not None:
                    steps.append((time, *mean[1], *capacity))
        table = np.array(steps).reshape(-1, 5)
        self.times, self._uses, self.capacities = table[:, 0], table[:, 1:3], table[:, 3:]

    @property
    def is_measured(self) -> bool:
        return bool(self._rows)

    def offers(self, policy: Policy) -> Shares:
        """With the warm-up cut, and NaN for a resource that was not measured.

        The other cuts rest on pods and on settings for the node, which history lacks.
        """
        offers, outlook, period, length = [], None, Period(), policy.terms[0].step
        for time, duration, use, capacity, ends_step in self._rows:
            if outlook is None or not outlook.fits(policy, capacity, time):
                outlook, period = Outlook.begin(policy, capacity), Period()
            if mean := period.add(time, duration, use, length):
                outlook.step(policy, time, *mean)
            if ends_step:
                (cpu, memory), trust = outlook.offers or (0.0, 0.0), outlook.trust(policy)
                offers.append((cpu * trust, memory * trust))
        return np.where(self.resources, np.array(offers).reshape(-1, 2), np.nan)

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


def _shares(reading: Reading) -> tuple[_Use, Pair]:
    """Protected use, as a server counts it, and capacity."""
    capacity = capacity_of(reading)
    if (both := protected_use(reading)) is not None:
        return both, capacity
    cpu = protected_use(msgspec.structs.replace(reading, memory_used=0.0, memory_capacity=1.0))
    memory = protected_use(msgspec.structs.replace(reading, cpu_used=0.0, cpu_capacity=1.0))
    return (cpu[0] if cpu else None, memory[1] if memory else None), capacity


def _judged_resources(uses: Sequence[_Use]) -> tuple[bool, bool]:
    """Both, unless that would leave out most of the samples that have one of them."""
    cpu, memory = (sum(use[index] is not None for use in uses) for index in (0, 1))
    both = sum(None not in use for use in uses)
    return (True, True) if 2 * both >= max(cpu, memory) else (cpu >= memory, cpu < memory)


class Figures(msgspec.Struct, frozen=True):
    lent_percent: float  # of capacity
    violated_percent: float  # of steps
    violated_percent_p90_node: float
    changes_per_day: float  # of over 10%, on one node


class Verdict(msgspec.Struct, frozen=True):
    policy: str
    nodes: int
    steps: int
    cpu: Figures | None  # None when no node has enough history of that resource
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
                made = np.nan_to_num(shares[judged])
                violated = (made > 0) & (made + peaks[judged] > self._watermark + _ROUNDING)
                changes = [_changes(column) for column in made.T.tolist()]
                sums = np.array([[len(made)] * 2, made.sum(0), violated.sum(0), changes])
                self._sums[name].append(sums * history.resources)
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
    cpu, memory = (_figures(sums[sums[:, 0, index] > 0, :, index]) for index in (0, 1))
    return Verdict(policy, len(sums), int(sums[:, 0].max(1).sum()), cpu, memory)


def _figures(sums: Shares) -> Figures | None:
    """Takes one resource's sums, for the nodes that measured it."""
    if not len(sums):
        return None
    steps, lent, violated, changes = sums.sum(0).tolist()
    worst = float(np.percentile(sums[:, 2] / sums[:, 0], 90))
    return Figures(100 * lent / steps, 100 * violated / steps, 100 * worst, changes / steps * DAY / _STEP)
