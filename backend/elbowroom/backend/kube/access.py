"""What it takes to call an API server, read again as tokens expire and authorities are replaced."""

import asyncio
import logging
import ssl
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from lightkube.config.client_adapter import verify_cluster
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import User

from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

REREAD_SECONDS = 60.0
_LEAST_SECONDS = 1.0  # between two readings, however many calls are refused


@dataclass(frozen=True, slots=True)
class Access:
    """Two that are equal can share connections."""

    config: SingleConfig = field(compare=False, repr=False)
    tls: ssl.SSLContext = field(compare=False)
    tls_inputs: tuple[object, ...] = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(compare=False, repr=False)
    proxy: str | None = field(repr=False)  # it may hold a password
    server_name: str | None = None
    lasts: float | None = field(default=None, compare=False)  # seconds, if a plugin gave the credentials


def access_by(config: SingleConfig) -> Access:
    """Reads the files that `config` names. Raises OSError and ValueError."""
    cluster, user = config.cluster, config.user or User()
    authority = Path(config.abs_file(cluster.certificate_auth)).read_bytes() if cluster.certificate_auth else None
    token = Path(config.abs_file(user.token_file)).read_text() if user.token_file else user.token
    tls = verify_cluster(cluster, user, config.abs_file)
    # As Go verifies: any trusted certificate ends a chain, and none needs the extensions that Python 3.13 demands.
    tls.verify_flags = (tls.verify_flags | ssl.VERIFY_X509_PARTIAL_CHAIN) & ~ssl.VERIFY_X509_STRICT
    headers = (("Authorization", f"Bearer {token.strip()}"),) if token else ()
    inputs = cluster, authority, user.client_cert_data
    return Access(config, tls, inputs, headers, _proxy_from_environment(cluster.server))


def _proxy_from_environment(server: str) -> str | None:
    if not urllib.request.getproxies():
        return None
    from requests import utils  # which, like kubectl and unlike urllib, takes address ranges in NO_PROXY

    proxy = utils.select_proxy(server, utils.get_environ_proxies(server))
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


class Credentials:
    """The latest good Access. `read` raises ElbowroomError, and may block while it runs a plugin."""

    def __init__(self, read: Callable[[], Access], clock: Callable[[], float] = time.monotonic) -> None:
        self._read, self._clock = read, clock
        self._reading: asyncio.Task[None] | None = None
        self._problem = ""
        self.latest = read()
        self._read_at = clock()
        self._due = self._read_at + self._lifetime()

    async def current(self) -> Access:
        if self._clock() >= self._due:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read_again())
            await asyncio.shield(self._reading)  # a caller that gives up must not start the plugin a second time
        return self.latest

    def note_refused(self) -> None:
        self._due = min(self._due, self._read_at + _LEAST_SECONDS)

    def note_unreachable(self) -> None:
        """The authority may have been replaced while a plugin's credentials are still good."""
        self._due = min(self._due, self._read_at + REREAD_SECONDS)

    async def _read_again(self) -> None:
        lifetime = REREAD_SECONDS
        try:
            access = await asyncio.to_thread(self._read)
            if access.config.cluster.server != self.latest.config.cluster.server:
                raise ElbowroomError("the kubeconfig now names another server; restart to use that one")
            self.latest = access
            self._problem, lifetime = "", self._lifetime()
        except ElbowroomError as error:
            if self._problem != str(error):
                self._problem = str(error)
                log.warning("the cluster's earlier credentials stay in use: %s", error)
        self._read_at = self._clock()
        self._due = self._read_at + lifetime

    def _lifetime(self) -> float:
        lasts = self.latest.lasts
        return REREAD_SECONDS if lasts is None else max(_LEAST_SECONDS, 0.9 * lasts)


class Config(SingleConfig):
    """A client's `config`. It carries the credentials, so that every client that is made from it shares them."""

    credentials: Credentials
