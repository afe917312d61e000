"""Reading what schedulers send. Go matches JSON keys in any case, so callers get away with any, and so do ours."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from prometheus_client import Histogram

from elbowroom.backend.kube import wire
from elbowroom.backend.scoring.pipeline import Pipeline
from elbowroom.backend.scoring.ranking import Ranking
from elbowroom.backend.scoring.stopwatch import Stopwatch

SECONDS_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_NAMED_BY_USERS = frozenset({"labels", "annotations", "requests", "limits", "overhead"})

T = TypeVar("T")
Q = TypeVar("Q")
Fields = Mapping[str, msgspec.Raw]


def route(
    path: str,
    pipeline: Pipeline,
    seconds: Histogram,
    read: Callable[[Fields], Q],
    answer: Callable[[Q, Stopwatch], tuple[Ranking, object]],
) -> web.RouteDef:
    """A POST route that `read`s a question, and answers 400 if that raises ValueError."""
    observe = seconds.labels(path.rpartition("/")[2]).observe

    async def handle(request: web.Request) -> web.Response:
        body = await request.read()
        stopwatch = Stopwatch(path)
        try:
            question = read(fields(body))
        except (ValueError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"this is not a request for {path}: {error}\n") from error
        stopwatch.lap("decode")
        ranking, reply = answer(question, stopwatch)
        # The wire formats have no place to say that an answer rests on a trace.
        headers = {"Elbowroom-Origin": ", ".join(origins)} if (origins := ranking.origins()) else None
        response = web.Response(body=msgspec.json.encode(reply), content_type="application/json", headers=headers)
        observe(stopwatch.stop("answer", pipeline.settings().slow_call_ms))
        return response

    return web.post(path, handle)


def fields(raw: bytes | msgspec.Raw | None) -> Fields:
    """An object's values, undecoded, by their keys in lower case. Null is absent."""
    values = {} if raw is None else msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    return {key.lower(): value for key, value in values.items() if len(value) != 4 or bytes(value) != b"null"}


def decode(raw: msgspec.Raw | None, kind: type[T], absent: T) -> T:
    return absent if raw is None else msgspec.json.decode(raw, type=kind)


def pod_from(raw: msgspec.Raw | None) -> wire.Pod:
    pod = decode(raw, wire.Pod, wire.Pod())
    if raw is not None and not (pod.spec.containers and pod.metadata.name):  # no pod from Go lacks either
        return msgspec.convert(_in_usual_case(msgspec.json.decode(raw)), wire.Pod)
    return pod


def _in_usual_case(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_usual_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    usual = _usual_keys()
    items = ((usual[key.lower()], item) for key, item in value.items() if key.lower() in usual and item is not None)
    return {key: item if key in _NAMED_BY_USERS else _in_usual_case(item) for key, item in items}


@functools.cache
def _usual_keys() -> dict[str, str]:
    structs = [each for each in vars(wire).values() if isinstance(each, type) and issubclass(each, wire.Wire)]
    return {key.lower(): key for struct in structs for key in struct.__struct_encode_fields__}
