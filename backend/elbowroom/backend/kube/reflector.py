"""Lists one kind of object in small pages, then watches it, and starts over whenever the watch cannot go on.

lightkube's own list and watch decode whole objects and drop bookmarks, so only its connection is used.
"""

import asyncio
import logging
import random
from array import array
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx2
import lightkube
import msgspec
import numpy as np
from numpy.typing import NDArray

from elbowroom.backend.kube.client import API_ERRORS, describe
from elbowroom.backend.kube.wire import Object, Wire

logger = logging.getLogger(__name__)

PAGE_SIZE = 500  # etcd counts all that remains for each page, so smaller ones make a large list slow
_PAGE_TRIES = 5
_SLICE = 10  # objects between two turns of the event loop
_SWEEP_SLICE = 2000
_WATCH_SECONDS = 30  # each watch is renewed, which is how an API server that hangs is noticed
_LONGEST_PAUSE_SECONDS = 10.0
_METADATA_ONLY = "application/json;as={};g=meta.k8s.io;v=v1,application/json"

T = TypeVar("T", bound=Object)


@dataclass(frozen=True)
class Kind(Generic[T]):
    path: str
    type: type[T]
    known: Collection[str]  # the keys of what is held now
    key: Callable[[T], str]
    put: Callable[[T], None]
    remove: Callable[[str], None]
    parameters: Mapping[str, str] = field(default_factory=dict)


class _ListMetadata(Wire):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Wire):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class _Event(Wire):
    type: str
    object: msgspec.Raw


class _ExpiredError(Exception):
    """The server can no longer say what happened since our resource version."""


class Reflector(Generic[T]):
    def __init__(self, http: httpx2.AsyncClient, kind: Kind[T], state_changed: Callable[[], None]) -> None:
        self._http, self._kind, self._state_changed = http, kind, state_changed
        self._decoder, self._plural = msgspec.json.Decoder(kind.type), kind.path.rpartition("/")[2]
        self._version: str | None = None
        self._trouble: str | None = None
        self.current = False  # listed whole, and watching since
        self.tried = asyncio.Event()  # the first list has ended, one way or the other

    async def run(self) -> None:
        pause = 0.1
        while True:
            try:
                if self._version is None:
                    self._version = await self._list()
                await self._watch(self._version)
                pause = 0.1
            except _ExpiredError:
                logger.info("the watch of %s has expired: listing them anew", self._plural)
                self._version = None
                self._set_current(False)
            except (*API_ERRORS, msgspec.DecodeError) as error:
                self._fail(describe(error))
            except Exception:  # a fault of ours must not end the watch for good
                logger.exception("the watch of %s failed: listing them anew", self._plural)
                self._version = None
                self._set_current(False)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _list(self) -> str:
        kind, page = self._kind, _Page(_ListMetadata())
        seen = array("q")  # hashes: a set of 150,000 keys would stall the event loop as it grows, and as it is freed
        while not page.metadata.resource_version or page.metadata.next_page:
            request = self._request(
                "PartialObjectMetadataList", {"limit": PAGE_SIZE, "continue": page.metadata.next_page}
            )
            page = await self._page(request, tries=_PAGE_TRIES if seen else 1)
            if not page.metadata.resource_version:
                raise msgspec.DecodeError("the answer is not a Kubernetes list")
            for count, raw in enumerate(page.items or ()):
                if count % _SLICE == 0:
                    await asyncio.sleep(0)
                if (item := self._decode(raw)) is not None:
                    seen.append(hash(kind.key(item)))
                    self._put(item)
        await self._sweep(np.sort(np.frombuffer(seen, np.int64)))
        logger.debug("listed %d %s", len(seen), self._plural)
        return page.metadata.resource_version

    async def _page(self, request: httpx2.Request, tries: int) -> _Page:
        """A busy API server turns some calls away, which must not cost the thousand pages before."""
        try:
            response = await self._http.send(request)
            _check(response)
        except API_ERRORS:
            if tries == 1:
                raise
            await asyncio.sleep(1)
            return await self._page(request, tries - 1)
        return msgspec.json.decode(response.content, type=_Page)

    async def _sweep(self, seen: NDArray[np.int64]) -> None:
        """Removes what is held and was not in the list."""
        held = list(self._kind.known)
        while held:
            keys = held[-_SWEEP_SLICE:]
            del held[-_SWEEP_SLICE:]
            hashes = np.fromiter(map(hash, keys), np.int64)
            gone = np.flatnonzero(seen.searchsorted(hashes, "left") == seen.searchsorted(hashes, "right"))
            await asyncio.sleep(0)
            for count, index in enumerate(gone.tolist(), 1):
                self._kind.remove(keys[index])
                if count % _SLICE == 0:
                    await asyncio.sleep(0)

    async def _watch(self, version: str) -> None:
        parameters = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        request = self._request("PartialObjectMetadata", parameters | {"timeoutSeconds": str(_WATCH_SECONDS)})
        response = await self._http.send(request, stream=True)
        try:
            if response.is_error:
                await response.aread()
                _check(response)
            if self._trouble is not None:
                logger.info("watching %s again", self._plural)
            self._trouble = None
            self._set_current(True)
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for count, line in enumerate(lines):
                    if count % _SLICE == 0:
                        await asyncio.sleep(0)
                    self._apply(msgspec.json.decode(line, type=_Event))
        finally:
            await response.aclose()

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise _ExpiredError
        item = self._decode(event.object)
        if item is None:
            return
        if event.type == "DELETED":
            self._kind.remove(self._kind.key(item))
        elif event.type != "BOOKMARK":
            self._put(item)
        self._version = item.metadata.resource_version or self._version

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decoder.decode(raw)
        except ValueError as error:
            logger.warning("passing over one of the %s, which cannot be read: %s", self._plural, error)
            return None

    def _put(self, item: T) -> None:
        try:
            self._kind.put(item)
        except ValueError as error:
            logger.warning("passing over %r among the %s: %s", item.metadata.name, self._plural, error)

    def _request(self, metadata_kind: str, parameters: Mapping[str, Any]) -> httpx2.Request:
        accept = _METADATA_ONLY.format(metadata_kind) if self._kind.type is Object else "application/json"
        # A plain page comes in hundreds of chunks of a few kilobytes, each with a cost of its own.
        headers = {"Accept": accept, "Accept-Encoding": "identity" if "watch" in parameters else "gzip"}
        timeout = httpx2.Timeout(10, read=_WATCH_SECONDS + 10)
        parameters = {**self._kind.parameters, **parameters}
        return self._http.build_request("GET", self._kind.path, params=parameters, headers=headers, timeout=timeout)

    def _fail(self, trouble: str) -> None:
        if trouble != self._trouble:
            logger.warning("cannot watch %s, and will keep trying: %s", self._plural, trouble)
        self._trouble = trouble
        self._set_current(False)

    def _set_current(self, current: bool) -> None:
        self.current = current
        self.tried.set()
        self._state_changed()


def _check(response: httpx2.Response) -> None:
    if response.status_code == httpx2.codes.GONE:
        raise _ExpiredError
    if not response.is_success:
        raise lightkube.ApiError(request=response.request, response=response)
