"""The dashboard: a static page, and the JSON that it polls. The JSON is private to the page."""

import asyncio
import gzip
import re
from pathlib import Path

import msgspec
from aiohttp import hdrs, web

from elbowroom.backend.api.dashboard import past
from elbowroom.backend.api.dashboard.fleet_view import FleetView
from elbowroom.backend.api.dashboard.node_view import node_view
from elbowroom.backend.fleet.system import System
from elbowroom.backend.loops import Shared
from elbowroom.backend.parts import Parts
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.limits import MAX_NAME_LENGTH

_STATIC = Path(__file__).parent / "static"
_SHORTEST_RANGE, _LONGEST_RANGE = 60, 366 * 86400


class Dashboard:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._view = parts, FleetView(parts)
        self._fleet = Shared(self._survey)

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get("/", _page),
            web.static("/static", _STATIC),
            web.get("/api/fleet", self._get_fleet),
            web.get("/api/node", self._get_node),
            web.get("/api/history", self._get_history),
            web.get("/api/actions", self._get_actions),
        ]

    async def _survey(self) -> tuple[bytes, bytes]:
        body = await self._view.as_json()
        return body, await asyncio.to_thread(gzip.compress, body, 1)

    async def _get_fleet(self, request: web.Request) -> web.Response:
        plain, packed = await self._fleet.get(max_age=self._view.refresh_seconds() * 0.75)
        if "gzip" not in request.headers.get(hdrs.ACCEPT_ENCODING, ""):
            return _json(plain)
        return _json(packed, {hdrs.CONTENT_ENCODING: "gzip"})

    async def _get_node(self, request: web.Request) -> web.Response:
        return _json(msgspec.json.encode(node_view(self._parts, *self._named(request))))

    async def _get_history(self, request: web.Request) -> web.Response:
        name, system = self._named(request)
        seconds = request.query.get("seconds", "")
        if not (re.fullmatch("[0-9]{1,9}", seconds) and _SHORTEST_RANGE <= int(seconds) <= _LONGEST_RANGE):
            raise web.HTTPBadRequest(text=f"give seconds, from {_SHORTEST_RANGE} to {_LONGEST_RANGE}\n")
        now, system_id = self._parts.clock.wall(), system.id if system else None
        try:
            return _json(await self._parts.database.run(past.charts, system_id, name, now - int(seconds), now))
        except ElbowroomError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error

    async def _get_actions(self, request: web.Request) -> web.Response:
        name, system = self._named(request)
        if system and not system.source.is_node:
            return _json(b"[]")  # a node may bear the same name
        try:
            return _json(await self._parts.database.run(past.recent_actions, name))
        except ElbowroomError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error

    def _named(self, request: web.Request) -> tuple[str, System | None]:
        """A name rides in the query, because in a path some names would be taken for other paths."""
        fleet, name = self._parts.fleet, request.query.get("name", "")
        system = fleet.find(name)
        if system is None and name not in fleet.cluster.nodes and fleet.facts(name).host_uuid is None:
            raise web.HTTPNotFound(text=f"no node is named {name[:MAX_NAME_LENGTH]!r}\n")
        return system.name if system else name, system


async def _page(_request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


def _json(body: bytes, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=body, content_type="application/json", headers=headers)
