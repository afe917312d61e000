"""The connections under lightkube's httpx client. They follow the credentials as those change."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterator

import aiohttp
import httpx2
from lightkube.config.kubeconfig import SingleConfig

from elbowroom.backend.kube.access import Access, Config, Credentials, access_by

# As client-go does: ten more tries, each after the wait that the server asks for.
_RETRIES = 10
_LONGEST_WAIT_SECONDS = 60


def streaming_client(config: SingleConfig) -> httpx2.AsyncClient:
    """For requests without a body.

    It has aiohttp's connections. httpx's own parse HTTP in Python, which would be two thirds of what a watch costs.
    """
    credentials = config.credentials if isinstance(config, Config) else Credentials(lambda: access_by(config))
    # A proxy stays with httpx, so that the watch takes the same way as every other call.
    transport = Transport(credentials, lambda access: _httpx_pool(access) if access.proxy else _AiohttpPool(access))
    return httpx2.AsyncClient(base_url=config.cluster.server, transport=transport, timeout=10, trust_env=False)


def _httpx_pool(access: Access) -> httpx2.AsyncBaseTransport:
    return httpx2.AsyncHTTPTransport(verify=access.tls, proxy=access.proxy)


class Transport(httpx2.AsyncBaseTransport):
    def __init__(
        self,
        credentials: Credentials,
        new_pool: Callable[[Access], httpx2.AsyncBaseTransport] = _httpx_pool,
        *,
        patient: bool = False,
    ) -> None:
        self._credentials, self._new_pool, self._patient = credentials, new_pool, patient
        self._access = credentials.latest
        self._pools = [new_pool(self._access)]  # the newest, after those that may still carry a watch

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        for attempt in itertools.count():
            access = await self._credentials.current()
            response = await self._send(request, access)
            wait = response.headers.get("Retry-After", "")
            if response.status_code == 401 and attempt == 0:
                self._credentials.note_refused()
                if await self._credentials.current() is access:
                    break
                await response.aclose()
            elif self._patient and response.status_code >= 429 and wait.isdecimal() and attempt < _RETRIES:
                await response.aclose()
                await asyncio.sleep(min(float(wait), _LONGEST_WAIT_SECONDS))
            else:
                break
        return response

    async def _send(self, request: httpx2.Request, access: Access) -> httpx2.Response:
        if access != self._access:
            self._access = access
            self._pools.append(self._new_pool(access))
            if len(self._pools) > 3:  # a watch that is cut off by this starts again where it was
                await self._pools.pop(0).aclose()
        sent = httpx2.Request(
            request.method,
            request.url,
            headers=[*request.headers.multi_items(), *access.headers],
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": access.server_name},
        )
        try:
            return await self._pools[-1].handle_async_request(sent)
        except httpx2.LocalProtocolError:  # its message would quote the header
            raise httpx2.LocalProtocolError("the token holds a character that no header can") from None
        except httpx2.TransportError:
            self._credentials.note_unreachable()
            raise

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()


class _AiohttpPool(httpx2.AsyncBaseTransport):
    def __init__(self, access: Access) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=access.tls), cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        seconds = request.extensions["timeout"]
        timeout = aiohttp.ClientTimeout(connect=seconds["connect"], sock_read=seconds["read"])
        with _httpx_errors():
            response = await self._session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                timeout=timeout,
                allow_redirects=False,
                server_hostname=request.extensions["sni_hostname"] if request.url.scheme == "https" else None,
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
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ValueError) as error:
        raise httpx2.TransportError(str(error)) from error
