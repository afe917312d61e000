"""GET /healthz, for a liveness probe. It depends on the sampling loop alone, so an outage restarts no agent."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from elbowroom.v1.errors import ElbowroomError

_REQUEST_SECONDS = 5
_REQUEST_BYTES = 8192
_MOST_CONNECTIONS = 16  # they come out of the descriptors that gRPC and the spool need


async def serve_health(address: str, is_healthy: Callable[[], bool]) -> asyncio.Server:
    connections: list[asyncio.StreamWriter] = []

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.append(writer)
        if len(connections) > _MOST_CONNECTIONS:
            connections[-_MOST_CONNECTIONS - 1].close()  # an old one, so that idle callers cannot shut the probe out
        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            async with asyncio.timeout(_REQUEST_SECONDS):
                writer.write(respond(await reader.readuntil(b"\r\n\r\n"), is_healthy()))
        connections.remove(writer)
        writer.close()

    host, _, port = address.rpartition(":")
    try:
        return await asyncio.start_server(answer, host.strip("[]"), int(port), limit=_REQUEST_BYTES, backlog=16)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error)
        raise ElbowroomError(f"cannot listen on {address}: {cause}; choose another address with --health") from error


def respond(request: bytes, healthy: bool) -> bytes:
    method, _, rest = request.partition(b" ")
    if rest.partition(b" ")[0].partition(b"?")[0] != b"/healthz" or method not in (b"GET", b"HEAD"):
        status, body = "404 Not Found", "only GET /healthz is served\n"
    else:
        status, body = ("200 OK", "ok\n") if healthy else ("503 Service Unavailable", "sampling has stalled\n")
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    return (head if method == b"HEAD" else head + body).encode()
