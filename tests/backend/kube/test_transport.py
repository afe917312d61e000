import asyncio
import contextlib
import ssl

import httpx2
import lightkube
import pytest
from lightkube.config import models

from elbowroom.backend.kube.client import API_ERRORS, describe
from elbowroom.backend.kube.transport import streaming_client
from tests.support.certificates import Authority

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"


@contextlib.asynccontextmanager
async def answering(reply, then_hang=False, tls=None):
    """Its port, and the requests that reached it."""
    asked = []

    async def serve(reader, writer):
        with contextlib.closing(writer):
            asked.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(reply)
            if then_hang:
                await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield server.sockets[0].getsockname()[1], asked


def client(server, **cluster):
    config = lightkube.KubeConfig.from_one(cluster=models.Cluster(server, **cluster), user=models.User(token="t"))
    return streaming_client(config.get())


@pytest.mark.parametrize("reply", [b"", b"not HTTP\r\n\r\n", CHUNKED, CHUNKED + b"zz\r\n"])
async def test_an_answer_that_is_cut_short_or_junk_is_an_api_error(reply):
    async with answering(reply) as (port, _), client(f"http://127.0.0.1:{port}") as http:
        with pytest.raises(API_ERRORS):
            await http.get("/")


@pytest.mark.parametrize("reply", [b"", CHUNKED])
async def test_a_server_that_falls_silent_is_given_up_on(reply):
    async with answering(reply, then_hang=True) as (port, _), client(f"http://127.0.0.1:{port}") as http:
        with pytest.raises(API_ERRORS) as caught:
            await http.get("/", timeout=httpx2.Timeout(10, read=0.1))
    assert describe(caught.value) == "the API server did not answer in time"


async def test_the_token_goes_only_to_a_server_that_the_kubeconfig_trusts(tmp_path):
    (tmp_path / "other").mkdir()
    authority, other, tls = Authority(tmp_path), Authority(tmp_path / "other"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*authority.issue())
    async with answering(CHUNKED + b"0\r\n\r\n", tls=tls) as (port, asked):
        async with client(f"https://127.0.0.1:{port}", certificate_auth=str(other.path)) as http:
            with pytest.raises(API_ERRORS, match="CERTIFICATE_VERIFY_FAILED"):
                await http.get("/")
        assert not asked
        async with client(f"https://127.0.0.1:{port}", certificate_auth=str(authority.path)) as http:
            assert (await http.get("/")).json() == {}
    assert b"Bearer t\r\n" in asked[0]


async def test_a_proxy_in_the_environment_is_used(monkeypatch):
    async with answering(CHUNKED + b"0\r\n\r\n") as (port, asked):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "")
        async with client(f"http://127.0.0.2:{port}") as http:
            assert (await http.get("/api")).json() == {}
    assert asked[0].startswith(f"GET http://127.0.0.2:{port}/api ".encode())
