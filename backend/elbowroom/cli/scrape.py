"""Fetches a scheduler's /metrics: from its own port, or through the API server's proxy to its pod."""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path

import click
import httpx2
import lightkube
from lightkube.config import client_adapter

from elbowroom.backend.kube.client import API_ERRORS, describe, load_config
from elbowroom.cli.client import TIMEOUT_SECONDS
from elbowroom.cli.histograms import Scrape, parse_scrape
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.secrets import parse_tokens, read_secret

_POD = re.compile(r"(?:([a-z0-9-]+)/)?([a-z0-9][a-z0-9.-]*)(?::(\d{1,5}))?")
_SCHEDULER_PORT = 10259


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
        return httpx2.get(url, headers=headers, verify=verify, timeout=TIMEOUT_SECONDS)

    def _by_proxy(self, pod: str) -> httpx2.Response:
        match = _POD.fullmatch(pod)
        if match is None:
            raise click.UsageError(
                "--scheduler-pod takes [NAMESPACE/]NAME[:PORT], such as kube-system/kube-scheduler-a"
            )
        namespace, name, port = match[1] or "kube-system", match[2], match[3] or _SCHEDULER_PORT
        with client_adapter.Client(load_config(self.kubeconfig), client_adapter.ConnectionParams()) as http:
            path = f"/api/v1/namespaces/{namespace}/pods/https:{name}:{port}/proxy/metrics"
            return http.get(path, timeout=TIMEOUT_SECONDS)

    def _remedy(self, status: int) -> str:
        if status not in (401, 403):
            return "check the address, and that it runs"
        if self.pod:
            allowed = "--authorization-always-allow-paths with /metrics, as the proxy passes no token on"
            return f"you need get on pods/proxy, and the scheduler needs {allowed}"
        return "pass --scheduler-token-file with a token that may get the non-resource URL /metrics"
