"""Pod readings as packed columns, which `reading.proto` describes. The agent and the backend both pack them."""

import math
from collections.abc import Sequence

from elbowroom.v1.reading_pb2 import PodColumns, PodReading, PodReadings


def columns_of(pods: Sequence[PodReading]) -> PodColumns:
    """NaN means "not measured" in a column, so a NaN that was read becomes infinity, which no backend accepts."""
    numbers: dict[str, list[float]] = {}
    for place, pod in enumerate(pods):
        for field, value in pod.ListFields():
            if isinstance(value, float):
                if field.name not in numbers:
                    numbers[field.name] = [math.nan] * len(pods)
                numbers[field.name][place] = math.inf if math.isnan(value) else value
    sources = [pod.memory_traffic_source for pod in pods]
    return PodColumns(
        uids=[pod.uid for pod in pods],
        signals=list(numbers),
        values=[value for column in numbers.values() for value in column],
        memory_traffic_sources=sources if any(sources) else (),
    )


def pack(pods: PodReadings) -> None:
    """Moves the message's readings into its columns."""
    if pods.readings and not pods.unknown_reason:
        pods.columns.CopyFrom(columns_of(pods.readings))
        del pods.readings[:]
