"""`FleetService`: nodes, pods, victims and workloads from memory, and history from the store."""

import asyncio
import bisect
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import grpc

from elbowroom.backend.api import history_calls, messages
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.fleet.system import System
from elbowroom.backend.fleet.workloads import Workloads
from elbowroom.backend.store.database import Database
from elbowroom.v1 import fleet_pb2 as pb
from elbowroom.v1 import fleet_pb2_grpc
from elbowroom.v1.limits import MAX_NAME_LENGTH, MAX_SYSTEMS

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

_NODES_A_PAGE = 500
_ROWS_A_PAGE = 2000
_MOST_VICTIMS = 2000
_AT_ONCE = 10  # between two turns of the event loop


class FleetService(fleet_pb2_grpc.FleetServiceServicer):
    def __init__(
        self, fleet: Fleet, workloads: Workloads, neighbours: Neighbours, database: Database, clock: Callable[[], float]
    ) -> None:
        self._fleet, self._workloads, self._neighbours = fleet, workloads, neighbours
        self._database, self._clock = database, clock

    def register(self, server: grpc.aio.Server) -> None:
        fleet_pb2_grpc.add_FleetServiceServicer_to_server(self, server)

    async def ListNodes(self, request: pb.ListNodesRequest, context: Context) -> pb.ListNodesResponse:
        chosen = await self._choose(request.nodes, context)
        keys, token = _page(sorted(chosen), request.page_token, request.page_size, _NODES_A_PAGE)
        response = pb.ListNodesResponse(next_page_token=token)
        async for key in _paced(keys):
            system = chosen[key]
            response.nodes.append(
                messages.node_status(self._fleet, system.name if system else key, system, self._clock())
            )
        return response

    async def ListPods(self, request: pb.ListPodsRequest, context: Context) -> pb.ListPodsResponse:
        chosen, response = await self._choose(request.nodes, context), pb.ListPodsResponse()
        keys, _ = _page(sorted(chosen), request.page_token, 0, len(chosen))
        async for key in _paced(keys, 1):
            system = chosen[key]
            if system is None:
                response.unknown_nodes[key] = "no agent has reported under this name"
            elif system.source.is_node:
                self._add_pods(system, request.namespace, response)
            if len(response.pods) >= min(request.page_size or _ROWS_A_PAGE, _ROWS_A_PAGE) and key != keys[-1]:
                response.next_page_token = key
                break
        return response

    def _add_pods(self, system: System, namespace: str, response: pb.ListPodsResponse) -> None:
        now = self._clock()
        if system.pods_unknown or self._fleet.state(system, now) != "fresh":
            response.unknown_nodes[system.name] = system.pods_unknown or "the node is stale"
            return
        for uid, reading in system.pods.items():
            pod = messages.pod_identity(self._fleet.cluster, system.name, uid)
            if not namespace or pod.namespace == namespace:
                response.pods.add(
                    pod=pod,
                    reading=messages.fields(reading),
                    age=max(0.0, now - system.pods_observed_at),
                    estimated_slowdown=self._workloads.slowdown(system, reading),
                )

    async def ListVictims(self, request: pb.ListVictimsRequest, context: Context) -> pb.ListVictimsResponse:
        victims = []
        for key in await self._choose(request.nodes, context):
            if findings := self._neighbours.findings(key):
                victims += [messages.victim(self._fleet.cluster, key, finding) for finding in findings]
                await asyncio.sleep(0)
        wanted = [victim for victim in victims if request.namespace in ("", victim.pod.namespace)]
        return pb.ListVictimsResponse(victims=sorted(wanted, key=lambda v: -v.estimated_slowdown)[:_MOST_VICTIMS])

    async def ListWorkloads(self, request: pb.ListWorkloadsRequest, context: Context) -> pb.ListWorkloadsResponse:
        prefix, profiles = request.namespace and f"{request.namespace}/", self._workloads.profiles
        names = sorted(name for name in profiles if name.startswith(prefix))
        names, token = _page(names, request.page_token, request.page_size, _ROWS_A_PAGE)
        found = [messages.workload(name, profiles[name]) async for name in _paced(names, 100) if name in profiles]
        return pb.ListWorkloadsResponse(workloads=found, next_page_token=token)

    async def GetHistory(self, request: pb.GetHistoryRequest, context: Context) -> pb.GetHistoryResponse:
        async with history_calls.translated(context):
            return await history_calls.history(self._fleet, self._database, request, self._clock())

    async def ExportSamples(
        self, request: pb.ExportSamplesRequest, context: Context
    ) -> AsyncIterator[pb.ExportSamplesResponse]:
        async with history_calls.translated(context):
            async for response in history_calls.export(self._database, request):
                yield response

    async def _choose(self, names: Sequence[str], context: Context) -> dict[str, System | None]:
        """The systems asked for, or all, by a key that sorts as their names do. A node's key is its name."""
        fleet = self._fleet
        if len(names) > MAX_SYSTEMS:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"name at most {MAX_SYSTEMS} nodes")
        hosts = [system for system in fleet.systems.values() if not system.source.is_node]
        chosen: dict[str, System | None] = {}
        if not names:
            chosen = {**dict.fromkeys(fleet.cluster.nodes), **fleet.nodes}
        others = [] if names else hosts
        for name in names:
            system = fleet.find(name) or next((host for host in hosts if host.name == name), None)
            if system is not None:
                others.append(system)
            elif name in fleet.cluster.nodes:
                chosen[name] = None
            else:
                message = f"no node is named {name[:MAX_NAME_LENGTH]!r}; 'elbowroom nodes' lists them"
                await context.abort(grpc.StatusCode.NOT_FOUND, message)
        for system in others:
            chosen[system.name if fleet.nodes.get(system.name) is system else f"{system.name} {system.uuid}"] = system
        return chosen


def _page(keys: list[str], token: str, size: int, most: int) -> tuple[list[str], str]:
    start = bisect.bisect_right(keys, token) if token else 0
    end = start + min(size or most, most)
    return keys[start:end], keys[end - 1] if end < len(keys) else ""


async def _paced(items: Sequence[T], at_once: int = _AT_ONCE) -> AsyncIterator[T]:
    for count, item in enumerate(items, 1):
        yield item
        if count % at_once == 0:
            await asyncio.sleep(0)
