"""aiohttp's connections under lightkube's httpx client, which keeps its addresses, credentials and errors.

httpx's own parse HTTP in Python, chunk by chunk, which would be two thirds of what following a watch costs.
"""

import contextlib
import urllib.request
from collections.abc import AsyncIterator, Iterator
from ssl import SSLContext

import aiohttp
import httpx2
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import SingleConfig


def streaming_client(config: SingleConfig) -> httpx2.AsyncClient:
    """For requests without a body."""
    parameters = client_adapter.ConnectionParams().httpx_params(config)
    # A proxy stays with httpx, so that the watch takes the same way as every other call.
    if not {"http", "https", "all"} & urllib.request.getproxies().keys():
        parameters["transport"] = _Transport(parameters["verify"])
    return httpx2.AsyncClient(**parameters)


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, tls: SSLContext) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        seconds = request.extensions["timeout"]
        timeout = aiohttp.ClientTimeout(connect=seconds["connect"], sock_read=seconds["read"])
        with _httpx_errors():
            response = await self._session.request(
                request.method, str(request.url), headers=request.headers, timeout=timeout, allow_redirects=False
            )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _httpx_errors():
            while data := await self._response.content.readany():
                yield data

    async def aclose(self) -> None:
        self._response.release()


@contextlib.contextmanager
def _httpx_errors() -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise httpx2.TimeoutException(str(error)) from error
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        raise httpx2.TransportError(str(error)) from error
