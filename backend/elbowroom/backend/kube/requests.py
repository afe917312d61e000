"""A pod's requests as the scheduler counts them: k8s.io/component-helpers/resource, PodRequests."""

import functools
import sys
from collections import Counter

import msgspec

from elbowroom.backend.fleet.cluster import Resources
from elbowroom.backend.kube.wire import Container, Pod, Quantities, Requirements, Wire
from elbowroom.backend.quantity import millis

_LONGEST_REMEMBERED = 2048  # bytes


class _Shape(Wire):
    """All that the count depends on."""

    containers: list[Container] | None
    init_containers: list[Container] | None
    overhead: Quantities | None
    pod_level: Requirements | None
    granted: dict[str, Quantities]  # by container: what it really has, which differs during a resize in place
    resize_refused: bool


def pod_requests(pod: Pod) -> Resources:
    """Raises ValueError for an amount that is not a quantity."""
    spec, status = pod.spec, pod.status
    statuses = (*(status.container_statuses or ()), *(status.init_container_statuses or ()))
    granted = {each.name: each.resources.requests or {} for each in statuses if each.resources}
    refused = any(each.reason == "Infeasible" and each.type == "PodResizePending" for each in status.conditions or ())
    shape = _Shape(spec.containers, spec.init_containers, spec.overhead, spec.resources, granted, refused)
    # Replicas are counted once. Their JSON is the quickest key to be had.
    key = msgspec.json.encode(shape)
    return _remembered(key) if len(key) <= _LONGEST_REMEMBERED else _count(shape)


def resources(quantities: Quantities) -> Resources:
    return _resources(_thousandths(quantities))


@functools.lru_cache(maxsize=2048)
def _remembered(key: bytes) -> Resources:
    return _count(msgspec.json.decode(key, type=_Shape))


def _count(shape: _Shape) -> Resources:
    # For counters, | is the larger of each amount.
    running, sidecars, starting = Counter[str](), Counter[str](), Counter[str]()
    for container in shape.containers or ():
        running += _container(container, shape)
    for container in shape.init_containers or ():
        if container.restart_policy == "Always":
            sidecars += _container(container, shape)
        else:
            starting |= sidecars + _requested(container.resources)  # it runs beside the sidecars started before it
    total = (running + sidecars) | starting
    if shape.pod_level:
        stated = shape.pod_level.requests or {}
        for name, amount in _requested(shape.pod_level).items():
            if name in stated or name not in total:  # a limit alone stands in only where no container asks
                total[name] = amount
    return _resources(total + _thousandths(shape.overhead or {}))


def _container(container: Container, shape: _Shape) -> Counter[str]:
    wanted = _requested(container.resources)
    if container.name not in shape.granted:
        return wanted
    granted = _thousandths(shape.granted[container.name])
    return granted if shape.resize_refused else wanted | granted


def _requested(requirements: Requirements | None) -> Counter[str]:
    """The API server sets a missing request to the limit, and a pod from a file has not been there."""
    return _thousandths((requirements.limits or {}) | (requirements.requests or {}) if requirements else {})


def _thousandths(quantities: Quantities) -> Counter[str]:
    amounts = Counter[str]()
    for name, quantity in quantities.items():
        try:
            amounts[name] = millis(quantity)
        except ValueError as error:
            raise ValueError(f"{name[:64]}: {error}") from error
    return amounts


def _resources(amounts: Counter[str]) -> Resources:
    whole = {sys.intern(name): -(-amount // 1000) for name, amount in amounts.items() if name != "cpu"}
    memory = whole.pop("memory", 0)
    return _shared(Resources(amounts["cpu"], memory, tuple(sorted(whole.items()))))


@functools.lru_cache(maxsize=4096)
def _shared(value: Resources) -> Resources:
    """The first of equal values, so that 150,000 pods hold a few hundred between them."""
    return value
