"""A real backend process with its ports closed, and real agents and commands at the other end."""

import secrets
import subprocess
import threading

import grpc
import pytest

from elbowroom.v1 import limits, telemetry_pb2, telemetry_pb2_grpc
from elbowroom.v1.identity import derive_uuid
from tests.support.backend import delivery, source
from tests.support.certificates import Authority, replace
from tests.support.ports import as_bearer
from tests.support.processes import ELBOWROOM, environment, run_cli, wait_for
from tests.support.tools import missing, tool

pytestmark = pytest.mark.slow

STORED = "elbowroom_samples_stored_total"


def open_stream(backend, token, who, hold):
    """A report stream of one sample, which stays open until `hold` returns."""

    def requests():
        yield telemetry_pb2.ReportRequest(source=who, deliveries=[delivery()])
        hold()

    stub = telemetry_pb2_grpc.TelemetryServiceStub(backend.ingest.channel)
    return stub.Report(requests(), metadata=as_bearer(token), timeout=120, wait_for_ready=True)


def attempt(backend, token, who):
    try:
        [response] = open_stream(backend, token, who, lambda: None)
    except grpc.RpcError as error:
        return error.code().name
    return "stored" if response.acknowledgements[0].stored else "refused"


def projected_token(kube, node):
    kube.token_for("security", "agent")
    spec = {"nodeName": node, "serviceAccountName": "agent", "containers": [{"name": "agent", "image": "agent"}]}
    kube.post("/api/v1/namespaces/security/pods", {"metadata": {"name": node}, "spec": spec})
    pod = {"apiVersion": "v1", "kind": "Pod", "name": node}
    return kube.token_for("security", "agent", audiences=["elbowroom"], boundObjectRef=pod)


def test_a_nodes_token_speaks_for_that_node_alone_even_if_it_reports_first(
    kube, start_backend, shape, mysql_url, tmp_path
):
    uuids = {name: derive_uuid("test", name) for name in ("thief", "victim")}
    uuids |= dict.fromkeys(("clone-1", "clone-2"), derive_uuid("template"))
    for name, uuid in uuids.items():
        kube.add_node(name)
        kube.patch(f"/api/v1/nodes/{name}/status", {"status": {"nodeInfo": {"systemUUID": uuid.upper()}}})
    tokens = {name: projected_token(kube, name) for name in uuids}
    flags = ["--kubeconfig", kube.backend_kubeconfig, "--agent-service-account", "security/agent"]
    flags += ["--link-token-file", replace(tmp_path / "link", secrets.token_hex(16))]
    backend = start_backend(*flags, "--log-level", "debug", shape=shape, database=mysql_url)

    wait_for(lambda: len(backend.json("scores")) == len(uuids), "the watch")
    assert attempt(backend, None, source("thief")) == "UNAUTHENTICATED"
    for pose in (source("victim"), source("victim", uuids["thief"]), source("thief", uuids["victim"].upper())):
        assert attempt(backend, tokens["thief"], pose) == "PERMISSION_DENIED"
    for name, uuid in uuids.items():
        assert attempt(backend, tokens[name], source(name, uuid)) == "stored"

    stub = telemetry_pb2_grpc.TelemetryServiceStub(backend.ingest.channel)
    turncoat = [telemetry_pb2.ReportRequest(source=source(name), deliveries=[delivery()]) for name in tokens][:2]
    with pytest.raises(grpc.RpcError, match="cannot report as victim"):
        list(stub.Report(iter(turncoat), metadata=as_bearer(tokens["thief"]), timeout=60))

    wait_for(lambda: all(row["state"] == "fresh" for row in backend.json("scores")), "the core to have them all")
    given = {row["node"]: row["system_uuid"] for row in backend.json("scores")}
    assert given.pop("clone-2") not in uuids.values()
    assert given == {name: uuids[name] for name in ("thief", "victim", "clone-1")}
    assert backend.metric('elbowroom_token_reviews_total{result="accepted"}') == len(tokens)

    done = threading.Event()
    try:
        most = limits.MAX_STREAMS_PER_NODE
        calls = [
            open_stream(backend, tokens["clone-1"], source("clone-1", uuids["clone-1"]), done.wait) for _ in range(most)
        ]
        assert all(next(call).acknowledgements for call in calls)
        assert attempt(backend, tokens["clone-1"], source("clone-1")) == "RESOURCE_EXHAUSTED"
        assert attempt(backend, tokens["victim"], source("victim")) == "stored"
    finally:
        done.set()
    assert not any(token.rpartition(".")[2] in backend.process.log for token in tokens.values())


def test_an_agent_and_a_reader_work_over_tls_and_through_a_rotation_of_every_secret(start_backend, spawn, tmp_path):
    def rotate():
        ca = Authority(tmp_path)
        pairs = ca.issue("server"), ca.issue("client")
        for name in ("agent", "read"):
            hidden.append(secrets.token_hex(16))
            replace(tmp_path / name, hidden[-1])
        hidden.extend(pair.key.read_text().splitlines()[1] for pair in pairs)
        return ca.path, *pairs

    hidden = []
    ca, server, client = rotate()
    backend = start_backend(
        *("--grpc-tls-cert", server.cert, "--grpc-tls-key", server.key, "--grpc-client-ca", ca),
        *("--agent-token-file", tmp_path / "agent", "--read-token-file", tmp_path / "read", "--log-level", "debug"),
    )
    tls = ["--ca-file", ca, "--cert-file", client.cert, "--key-file", client.key]
    options = [
        "--backend",
        backend.address,
        "--node-name",
        "n1",
        "--interval",
        "0.2",
        "--state-dir",
        tmp_path / "state",
    ]
    agent = spawn(
        "agent", [*ELBOWROOM, "agent", *options, *tls, "--token-file", tmp_path / "agent", "--log-level", "debug"]
    )
    wait_for(lambda: backend.metric(STORED), "a sample")

    rotate()
    wait_for(lambda: backend.metric("elbowroom_lapsed_streams_total"), "the cut")
    stored = backend.metric(STORED)
    wait_for(lambda: backend.metric(STORED) > stored + 2, "the agent's return")
    assert [row["node"] for row in backend.json("scores", *tls, "--token-file", tmp_path / "read")] == ["n1"]

    refused = backend.cli("scores", *tls, "--token-file", tmp_path / "agent", check=False)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "not the read token" in refused.stderr
    assert not [secret for secret in hidden if secret in backend.process.log + agent.log + refused.stderr]


def test_beyond_loopback_an_open_backend_starts_only_with_insecure(spawn, tmp_path):
    isolated = [tool("unshare"), "--map-root-user", "--net"]  # so that 0.0.0.0 reaches nobody
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        missing("this user may not make a network namespace")
    command = [*isolated, *ELBOWROOM, "backend", "--database", f"sqlite:///{tmp_path}/db"]
    command += ["--grpc", "0.0.0.0:9740", "--http", "0.0.0.0:9741"]
    allowed = spawn("backend", [*command, "--insecure"])
    refused = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert "lets anybody on the network" in refused.stderr
    wait_for(lambda: allowed.assert_running() or "backend ready" in allowed.log, "the backend")
    assert allowed.log.count("as --insecure allows") == 2


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--http-client-ca", __file__], 2, "needs both --http-tls-cert and --http-tls-key"),
        (["--agent-service-account", "agent"], 2, "is not NAMESPACE/NAME"),
        (["--agent-service-account", "a/b"], 1, "add --in-cluster or --kubeconfig"),
    ],
)
def test_options_that_cannot_work_are_one_line(flags, code, message, tmp_path):
    ports = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    result = run_cli("backend", *ports, "--database", f"sqlite:///{tmp_path}/db", *flags, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (code, 1)
    assert message in result.stderr
