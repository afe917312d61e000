"""The manual's Python clients and the product itself, on the oldest protobuf and grpcio that are supported."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.backend import Backend
from tests.support.certificates import Authority, replace
from tests.support.processes import ELBOWROOM, cli_json, environment, wait_for
from tests.support.tools import CACHE, ROOT

pytestmark = pytest.mark.slow

OLDEST = dict(re.findall(r"^([\w-]+)==(.*)$", (ROOT / "proto/oldest.txt").read_text(), re.MULTILINE))
del OLDEST["grpcio-tools"]


@pytest.fixture
def oldest(monkeypatch):
    """Every process that the test starts has these versions."""
    folder = CACHE / "-".join(["oldest", sys.implementation.cache_tag, *OLDEST.values()])
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        pins = [f"{name}=={version}" for name, version in OLDEST.items()]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", draft, *pins], check=True
        )
        draft.rename(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    program = "import grpc, google.protobuf as p; print(grpc.__version__, p.__version__)"
    found = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    assert found.split() == [OLDEST["grpcio"], OLDEST["protobuf"]]


def test_the_stated_bounds_are_the_tested_ones():
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {f"{name}>={version}" for name, version in OLDEST.items()} <= set(required)
    assert f"protobuf {OLDEST['protobuf']} and grpcio {OLDEST['grpcio']}" in (ROOT / "docs/api.md").read_text()


def test_the_manuals_clients_work_with_tls_and_a_token_and_the_watch_outlives_a_restart(oldest, spawn, tmp_path):
    authority, token = Authority(tmp_path), replace(tmp_path / "token", "first-0123456789abcdef")
    pair = authority.issue()
    backend = Backend(
        spawn, "--grpc-tls-cert", pair.cert, "--grpc-tls-key", pair.key, "--read-token-file", token
    ).start()
    reach = "--backend", backend.address, "--ca-file", authority.path
    spawn("agent", [*ELBOWROOM, "agent", *reach, "--node-name=this-machine", "--state-dir", tmp_path / "spool"])
    (node,) = wait_for(lambda: cli_json("nodes", *reach, "--token-file", token), "the agent")
    assert node["node"] == "this-machine"

    setup, once, watch = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    setup = setup.replace("localhost:9740", backend.address)
    client = spawn("client", [sys.executable, "-u", "-c", setup + once + "print('watching')\n" + watch], cwd=tmp_path)
    wait_for(lambda: client.assert_running() or re.search("this-machine.*watching.*this-machine", client.log, re.S))
    backend.process.kill()
    replace(token, "second-0123456789abcdef")
    backend.start()
    wait_for(lambda: client.assert_running() or "this-machine" in client.log.partition("reconnecting")[2], "the watch")
