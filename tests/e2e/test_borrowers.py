"""What a real backend says of borrowers: to their node's enforcer, and to an operator."""

import secrets
import time

import grpc
import pytest

from elbowroom.v1 import enforcement_pb2 as pb
from elbowroom.v1.enforcement_pb2_grpc import EnforcementServiceStub
from tests.support.backend import GIB, Reporter
from tests.support.certificates import replace
from tests.support.lending import CPU, EVICTABLE, MEMORY, OPTED_IN, PLAIN
from tests.support.mysql import sql
from tests.support.ports import as_bearer
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow


def refusal(call):
    with pytest.raises(grpc.RpcError) as error:
        call()
    return error.value.code().name


def test_an_enforcer_learns_of_its_own_nodes_borrowers_alone_and_its_actions_are_stored_once(
    kube, start_backend, shape, mysql_url, tmp_path
):
    for name in "ab":
        kube.add_node(name)
        kube.add_pod(
            f"on-{name}", node=name, requests={MEMORY: GIB}, annotations={"karpenter.sh/do-not-disrupt": "true"}
        )
    kube.add_pod("protected", node="a")
    token = kube.token_for("e", "agent", audiences=["elbowroom"], boundObjectRef={"kind": "Node", "name": "a"})
    flags = ["--kubeconfig", kube.backend_kubeconfig, "--agent-service-account", "e/agent"]
    flags += ["--link-token-file", replace(tmp_path / "link", secrets.token_hex(16))]
    backend = start_backend(*flags, shape=shape, database=mysql_url)
    stub, options = EnforcementServiceStub(backend.ingest.channel), {"metadata": as_bearer(token), "timeout": 120}

    lists = stub.WatchBorrowers(pb.WatchBorrowersRequest(node="a"), **options)
    assert [(each.pod, each.memory_bytes) for each in next(lists).borrowers] == [("default/on-a", GIB)]
    kube.add_pod("labelled", node="a", labels=EVICTABLE)
    found = {each.pod: (each.rank, each.HasField("memory_bytes")) for each in next(lists).borrowers}
    assert found == {"default/labelled": (0, False), "default/on-a": (1, True)}
    assert (
        refusal(lambda: next(stub.WatchBorrowers(pb.WatchBorrowersRequest(node="b"), **options))) == "PERMISSION_DENIED"
    )
    assert refusal(lambda: next(stub.WatchBorrowers(pb.WatchBorrowersRequest(node="a")))) == "UNAUTHENTICATED"

    request = pb.RecordActionsRequest(node="a")
    request.actions.add(action="limit", outcome="done", pod="default/o'n-a").time.FromNanoseconds(time.time_ns())
    stub.RecordActions(request, **options)
    stub.RecordActions(request, **options)
    assert sql(mysql_url, "SELECT node, action, target FROM actions") == [("a", "limit", "default/o'n-a")]
    request.actions[0].action = "evict"
    assert refusal(lambda: stub.RecordActions(request, **options)) == "INVALID_ARGUMENT"
    request.node = "b"
    assert refusal(lambda: stub.RecordActions(request, **options)) == "PERMISSION_DENIED"


def test_without_agents_tokens_it_takes_the_read_token_and_without_a_cluster_it_says_so(start_backend, tmp_path):
    token = secrets.token_hex(16)
    stub = EnforcementServiceStub(start_backend("--read-token-file", replace(tmp_path / "read", token)).channel)
    request = pb.WatchBorrowersRequest(node="a")
    assert refusal(lambda: next(stub.WatchBorrowers(request))) == "UNAUTHENTICATED"
    assert refusal(lambda: next(stub.WatchBorrowers(request, metadata=as_bearer(token)))) == "FAILED_PRECONDITION"


def test_the_command_the_metrics_and_sql_agree_on_what_is_offered_held_used_and_free(kube, start_backend, database_url):
    offer = {CPU: "8000", MEMORY: "32Gi"}
    for name in "ab":
        kube.add_node(name, labels=OPTED_IN | {"team": "batch"}, status={"capacity": offer, "allocatable": offer})
    kube.add_node("c", labels={"team": "web"})
    uid = kube.add_pod("held", node="a", running=True, requests={CPU: 3000, MEMORY: 4 * GIB})["metadata"]["uid"]
    for name, selector in (("anywhere", {}), ("batch", {"team": "batch"}), ("nowhere", {"team": "none"})):
        kube.add_pod(name, requests={CPU: 99_000}, spec={"nodeSelector": selector})
    kube.add_pod("no-borrower")
    settings = {"oversubscription": PLAIN, "pool_label": "team"}
    backend = start_backend("--kubeconfig", kube.backend_kubeconfig, settings=settings, database=database_url)
    wait_for(lambda: backend.metric("elbowroom_cluster_synced"), "the watch")
    busy = {"cpu_used": 6, "memory_used": 18 * GIB, "pods": [{"uid": uid, "cpu_used": 2, "memory_used": 2 * GIB}]}
    columns = ", ".join(f"{figure}_cpu_millicores" for figure in ("offered", "held", "used", "free"))
    query = f"SELECT scope, name, lending_nodes, {columns}, pending_borrowers FROM lending ORDER BY 1, 2"
    expected = [
        ("fleet", "", 2, 26400, 3000, 2000, 23400, 3),
        ("node", "a", 1, 8800, 3000, 2000, 5800, 2),
        ("node", "b", 1, 8800, 0, 0, 8800, 2),
        ("node", "c", 0, 8800, 0, 0, 8800, 1),
        ("pool", "batch", 2, 17600, 3000, 2000, 14600, 2),
        ("pool", "web", 0, 8800, 0, 0, 8800, 1),
    ]
    with Reporter(backend, {"a": busy, "b": {}, "c": {}}):
        wait_for(lambda: sql(database_url, query) == expected or print(sql(database_url, query)), "the table")
        balance = backend.json("recommend", "a")[0]["balance"]
        assert balance["cpu"] == {"offered": 8800, "held": 3000, "used": 2000, "free": 5800}
        assert (balance["memory"]["held"], balance["memory"]["used"]) == (4 * GIB, 2 * GIB)
        assert [each["pending_borrowers"] for each in backend.json("recommend", "--pools")["pools"]] == [2, 1]
        text = " ".join(backend.cli("recommend").stdout.split())
        assert "batch 2 of 2 17.6 3.0 2.0 14.6 70.4 4.0 2.0 66.4 2" in text and "wait for a node: 3" in text
        assert backend.metric('elbowroom_node_lending_free_cpu_cores{node="a",pool="batch"}') == 5.8
        assert backend.metric('elbowroom_pool_lending_held_memory_bytes{pool="batch"}') == 4 * GIB
        kube.delete("/api/v1/namespaces/default/pods/nowhere")
        wait_for(lambda: backend.metric("elbowroom_pending_borrowers{}") == 2, "one fewer to wait")
        kube.patch("/api/v1/nodes/c", {"metadata": {"labels": {"team": "batch"}}})
        wait_for(lambda: not sql(database_url, "SELECT 1 FROM lending WHERE name = 'web'"), "the empty pool to go")
