"""The kube-scheduler's latency histograms: read from a scrape, subtracted, and turned into percentiles."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from prometheus_client.parser import text_string_to_metric_families

# clusterloader2's names, each with the metrics that hold it, newest first.
LATENCIES = {
    "e2eSchedulingLatency": (
        "scheduler_scheduling_attempt_duration_seconds",
        "scheduler_e2e_scheduling_duration_seconds",
    ),
    "schedulingLatency": ("scheduler_scheduling_algorithm_duration_seconds",),
    "preemptionEvaluationLatency": ("scheduler_scheduling_algorithm_preemption_evaluation_seconds",),
}
EXTENSION_POINTS = (
    *("PreFilter", "Filter", "PostFilter", "PreScore", "Score", "PreBind"),
    *("Bind", "PostBind", "Reserve", "Unreserve", "Permit"),
)
_POINTS_METRIC = "scheduler_framework_extension_point_duration_seconds"
_START_METRIC = "process_start_time_seconds"
_WANTED = (_START_METRIC, *(f"{name}_bucket" for names in (*LATENCIES.values(), [_POINTS_METRIC]) for name in names))

Buckets = dict[float, float]  # how many observations were at most each bound


class Scrape(msgspec.Struct, forbid_unknown_fields=True):
    started_at: float | None  # the scheduler's process
    # By latency or extension point, by the other labels, and by bound: as text, since JSON has no infinity.
    histograms: dict[str, dict[str, dict[str, float]]]


class Interval(NamedTuple):
    buckets: Mapping[str, Buckets]
    restarted: bool  # then some or all count from that moment, and not from the first scrape


def parse_scrape(text: str) -> Scrape:
    """Raises ValueError for text that is not a scheduler's metrics."""
    lines = text.splitlines()
    if not any(line.startswith("scheduler_") for line in lines):
        raise ValueError("it has no scheduler_ metrics")
    started_at, by_metric = None, dict[str, dict[str, dict[str, float]]]()
    for line in (line for line in lines if line.startswith(_WANTED)):
        name, labels, value = _sample(line)
        if name == _START_METRIC:
            started_at = value
        elif name in _WANTED:
            bound = str(float(labels.pop("le", "nan")))
            if bound in ("nan", "-inf"):
                raise ValueError(f"{line[:120]!r} has no bound")
            metric = labels.pop("extension_point", name.removesuffix("_bucket")).lower()
            series = ",".join(f"{key}={text}" for key, text in sorted(labels.items()))
            by_metric.setdefault(metric, {}).setdefault(series, {})[bound] = value
    sources = LATENCIES | {point: (point.lower(),) for point in EXTENSION_POINTS}
    found = {name: next((by_metric[m] for m in metrics if m in by_metric), {}) for name, metrics in sources.items()}
    return Scrape(started_at, found)


def between(first: Scrape, second: Scrape) -> Interval:
    """What was observed from one scrape to the other, summed over profiles and results."""
    fallen = {
        name
        for name, histogram in first.histograms.items()
        for series, buckets in histogram.items()
        if any(second.histograms.get(name, {}).get(series, {}).get(le, 0) < count for le, count in buckets.items())
    }
    if first.started_at is not None and second.started_at is not None:
        restarted = abs(first.started_at - second.started_at) > 1  # it is worked out from the boot time, which drifts
        anew = set(second.histograms) if restarted else fallen  # DELETE /metrics resets only some
    else:
        anew = set(second.histograms) if fallen else set()
    sums: dict[str, Buckets] = {}
    for name, histogram in second.histograms.items():
        before, total = {} if name in anew else first.histograms.get(name, {}), Counter[str]()
        for series, buckets in histogram.items():
            total.update(buckets)
            total.subtract(before.get(series, {}))
        sums[name] = {float(bound): count for bound, count in total.items()}
    return Interval(sums, bool(anew))


def percentile(buckets: Buckets, share: float) -> float | None:
    """Seconds, interpolated as Prometheus' histogram_quantile does. None without observations."""
    rank = share * buckets.get(math.inf, 0)
    lower, below = 0.0, 0.0
    for bound, count in sorted(buckets.items()) if rank > 0 and len(buckets) > 1 else ():
        if count >= rank:
            return lower if math.isinf(bound) else lower + (bound - lower) * (rank - below) / (count - below)
        lower, below = bound, max(count, below)
    return None


def _sample(line: str) -> tuple[str, dict[str, str], float]:
    try:
        sample = next(iter(text_string_to_metric_families(line))).samples[0]
        value = float(sample.value)
    except (ValueError, LookupError, StopIteration, OverflowError) as error:
        raise ValueError(f"{line[:120]!r} is not a metric") from error
    if not 0 <= value < math.inf:
        raise ValueError(f"{line[:120]!r} is not a count")
    return sample.name, dict(sample.labels), value
