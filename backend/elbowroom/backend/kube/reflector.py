"""Keeps one kind of object in step with the API server, by a list in pages and a watch.

The watch starts with the list's first page. Started after its last, it would be too late on a large cluster: the
server keeps events for only a minute or so. What the watch has shown is newer, so the list leaves that alone.

lightkube's own list and watch decode whole objects and drop bookmarks, so only its connection is used.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx2
import lightkube
import msgspec
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from elbowroom.backend.kube.client import API_ERRORS, describe
from elbowroom.backend.kube.wire import Object, Wire
from elbowroom.backend.loops import paced

logger = logging.getLogger(__name__)

PAGE_SIZE = 500  # etcd counts all that remains for each page, so smaller ones make a large list slow
_WATCH_SECONDS = 30  # each watch is renewed, which is how an API server that hangs is noticed
_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10.0
_METADATA_ONLY = "application/json;as={};g=meta.k8s.io;v=v1,application/json"

T = TypeVar("T", bound=Object)
R = TypeVar("R")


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
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)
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
        self._version, self._page_size = "", PAGE_SIZE
        self._trouble: str | None = None
        self._is_watching = False
        self._watched: set[str] | None = set()  # the keys that the watch has shown during a list; None after it
        self.tried = asyncio.Event()  # the first list has ended, one way or the other

    @property
    def current(self) -> bool:
        """Listed whole, and watching since."""
        return self._is_watching and self._watched is None

    async def run(self) -> None:
        while True:
            try:
                await self._list_and_watch()
            except* _ExpiredError:
                logger.info("the watch of %s has expired: listing them anew", self._plural)
            except* Exception:  # a fault of ours must not end the watch for good
                logger.exception("the watch of %s failed: listing them anew", self._plural)
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            self._set_watching(False)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _list_and_watch(self) -> None:
        self._watched = watched = set[str]()
        first = await self._retrying(self._page, "")
        self._version = first.metadata.resource_version
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._list(first, watched))
            del first
            while True:
                await self._retrying(self._watch)
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _list(self, page: _Page, watched: set[str]) -> None:
        kind, count = self._kind, 0
        unlisted = set(kind.known)
        while True:
            async for raw in paced(page.items or ()):
                if (item := self._decode(raw)) is not None:
                    count += 1
                    unlisted.discard(kind.key(item))
                    if kind.key(item) not in watched:
                        self._put(item)
            if not page.metadata.next_page:
                break
            page = await self._retrying(self._page, page.metadata.next_page)
        async for key in paced(unlisted):
            if key not in watched:
                kind.remove(key)
        logger.debug("listed %d %s", count, self._plural)
        self._watched, self._page_size = None, PAGE_SIZE
        self._set_watching(self._is_watching)

    async def _page(self, token: str) -> _Page:
        parameters = {"limit": self._page_size, "continue": token}
        response = await self._http.send(self._request("PartialObjectMetadataList", parameters))
        if response.status_code == httpx2.codes.GONE and token:
            # The list's snapshot has been compacted, and the server offers to go on from the present. That will do,
            # because the watch has every change in between. With no offer, ask for all at once, like client-go.
            if (refusal := msgspec.json.decode(response.content, type=_Page)).metadata.next_page:
                return refusal
            self._page_size = 0
        _check(response)
        page = msgspec.json.decode(response.content, type=_Page)
        if not page.metadata.resource_version:
            raise msgspec.DecodeError("the answer is not a Kubernetes list")
        return page

    async def _watch(self) -> None:
        parameters = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": self._version}
        request = self._request("PartialObjectMetadata", parameters | {"timeoutSeconds": str(_WATCH_SECONDS)})
        response = await self._http.send(request, stream=True)
        try:
            if response.is_error:
                await response.aread()
                _check(response)
            if self._trouble is not None:
                logger.info("watching %s again", self._plural)
            self._trouble = None
            self._set_watching(True)
            rest = b""
            async for chunk in response.aiter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                async for line in paced(lines):
                    self._apply(msgspec.json.decode(line, type=_Event))
        finally:
            await response.aclose()

    async def _retrying(self, call: Callable[..., Awaitable[R]], *arguments: str) -> R:
        """A busy API server turns some calls away, which must not cost the pages that came before."""

        def complain(attempt: RetryCallState) -> None:
            trouble = describe((attempt.outcome and attempt.outcome.exception()) or Exception())
            if trouble != self._trouble:
                logger.warning("cannot watch %s, and will keep trying: %s", self._plural, trouble)
            self._trouble = trouble
            self.tried.set()
            self._set_watching(self._is_watching and call != self._watch)

        wait = wait_random_exponential(_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        retry = retry_if_exception_type((*API_ERRORS, msgspec.DecodeError))
        return await AsyncRetrying(retry=retry, wait=wait, before_sleep=complain)(call, *arguments)

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise _ExpiredError
        item = self._decode(event.object)
        if item is None:
            return
        self._version = item.metadata.resource_version or self._version
        if event.type == "BOOKMARK":
            return
        if self._watched is not None:
            self._watched.add(self._kind.key(item))
        if event.type == "DELETED":
            self._kind.remove(self._kind.key(item))
        else:
            self._put(item)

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

    def _set_watching(self, watching: bool) -> None:
        self._is_watching = watching
        if self._watched is None:
            self.tried.set()
        self._state_changed()


def _check(response: httpx2.Response) -> None:
    if response.status_code == httpx2.codes.GONE:
        raise _ExpiredError
    if not response.is_success:
        raise lightkube.ApiError(request=response.request, response=response)
