"""`/metrics`."""

from aiohttp import web
from prometheus_client import generate_latest

from elbowroom.backend.parts import Parts


class Metrics:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def routes(self) -> list[web.AbstractRouteDef]:
        return [web.get("/metrics", self._scrape)]

    async def _scrape(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._parts.registry), content_type="text/plain")
