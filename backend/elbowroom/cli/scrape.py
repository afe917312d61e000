"""Fetches a scheduler's /metrics: from its own port, or through the API server's proxy to its pod."""

import asyncio
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

import click
import httpx2
import lightkube

from elbowroom.backend.kube.client import API_ERRORS, describe, load_credentials
from elbowroom.backend.kube.transport import Transport
from elbowroom.cli.client import TIMEOUT_SECONDS
from elbowroom.cli.histograms import Scrape, parse_scrape
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.secrets import parse_tokens, read_secret

_POD = re.compile(r"(?:([a-z0-9-]+)/)?([a-z0-9][a-z0-9.-]*)(?::(\d{1,5}))?")
_SCHEDULER_PORT = 10259
_MAX_BYTES = 16 * 2**20  # a scheduler's page has under one


@dataclass(frozen=True)
class Target:
    url: str | None
    token_file: Path | None
    ca_file: Path | None
    insecure: bool
    pod: str | None
    kubeconfig: Path | None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.pod is None):
            raise click.UsageError("give either --url, or --scheduler-pod with --kubeconfig")
        if self.url is not None and not self.url.startswith(("http://", "https://")):
            raise click.UsageError(f"--url needs a scheme, as in https://127.0.0.1:{_SCHEDULER_PORT}/metrics")

    def scrape(self) -> Scrape:
        where = self.pod or re.sub(r"//[^/]*@", "//", self.url or "")  # a URL may hold a password
        try:
            response = self._by_proxy(self.pod) if self.pod else self._directly(httpx2.URL(self.url or ""))
        except (*API_ERRORS, httpx2.InvalidURL, UnicodeError) as error:
            trust = "CERTIFICATE_VERIFY_FAILED" in str(error) and not self.pod
            remedy = (
                "pass --scheduler-ca-file, or --insecure-skip-tls-verify"
                if trust
                else "check the address, and that it runs"
            )
            raise ElbowroomError(f"cannot read {where}: {describe(error)}; {remedy}") from error
        if not response.is_success:
            cause = describe(lightkube.ApiError(request=response.request, response=response))[:300]
            raise ElbowroomError(f"cannot read {where}: {cause}; {self._remedy(response.status_code)}")
        try:
            return parse_scrape(response.text)
        except ValueError as error:
            raise ElbowroomError(f"{where} is not a kube-scheduler's /metrics: {error}; check the address") from error

    def _directly(self, url: httpx2.URL) -> httpx2.Response:
        try:
            verify = not self.insecure and ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError as error:
            raise ElbowroomError(f"{self.ca_file} holds no certificate: give --scheduler-ca-file a PEM file") from error
        tokens = parse_tokens(read_secret(self.token_file), self.token_file) if self.token_file else []
        headers = {"Authorization": f"Bearer {tokens[0]}"} if tokens else {}
        url = url.copy_with(path="/metrics") if url.path == "/" else url
        return asyncio.run(_get(httpx2.AsyncClient(headers=headers, verify=verify), url))

    def _by_proxy(self, pod: str) -> httpx2.Response:
        match = _POD.fullmatch(pod)
        if match is None:
            raise click.UsageError(
                "--scheduler-pod takes [NAMESPACE/]NAME[:PORT], such as kube-system/kube-scheduler-a"
            )
        namespace, name, port = match[1] or "kube-system", match[2], match[3] or _SCHEDULER_PORT
        credentials = load_credentials(self.kubeconfig)
        server, transport = credentials.latest.config.cluster.server, Transport(credentials, patient=True)
        http = httpx2.AsyncClient(base_url=server, transport=transport, trust_env=False)
        return asyncio.run(_get(http, f"/api/v1/namespaces/{namespace}/pods/https:{name}:{port}/proxy/metrics"))

    def _remedy(self, status: int) -> str:
        if status not in (401, 403):
            return "check the address, and that it runs"
        if self.pod:
            allowed = "--authorization-always-allow-paths with /metrics, as the proxy passes no token on"
            return f"you need get on pods/proxy, and the scheduler needs {allowed}"
        return "pass --scheduler-token-file with a token that may get the non-resource URL /metrics"


async def _get(http: httpx2.AsyncClient, url: httpx2.URL | str) -> httpx2.Response:
    """The whole answer, if it is within the limits on size and time."""
    content = bytearray()
    # Asked for unpacked and read raw, so that its size on the wire is its size.
    request = http.stream("GET", url, headers={"Accept-Encoding": "identity"}, timeout=None)
    async with http, asyncio.timeout(TIMEOUT_SECONDS), request as response:
        async for block in response.aiter_raw():
            content += block
            if len(content) > _MAX_BYTES:
                raise httpx2.TransportError(f"its answer is over {_MAX_BYTES >> 20} MiB")
    headers = {"Content-Type": response.headers.get("Content-Type", "text/plain")}
    return httpx2.Response(response.status_code, headers=headers, content=bytes(content), request=response.request)
