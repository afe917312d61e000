"""Several backends on one MySQL, and the Lease that picks their leader."""

import grpc
import pytest

from elbowroom.v1 import fleet_pb2, fleet_pb2_grpc
from tests.support.backend import Reporter, delivery, source
from tests.support.mysql import sql
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow

UUID = "11111111-2222-4333-8444-555555555555"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/elbowroom"


def fleet(backend):
    return fleet_pb2_grpc.FleetServiceStub(backend.channel)


def nodes(backend, field):
    return {each.node: field(each) for each in fleet(backend).ListNodes(fleet_pb2.ListNodesRequest()).nodes}


def pods(backend):
    return {each.pod.uid: each.reading.cpu_used for each in fleet(backend).ListPods(fleet_pb2.ListPodsRequest()).pods}


def test_every_replica_serves_the_whole_fleet_whichever_one_an_agent_reaches(start_backend, mysql_url):
    replicas = first, second = start_backend(database=mysql_url), start_backend(database=mysql_url)
    with_pods = delivery(age=5, cpu_used=1, pods=[{"uid": "p", "cpu_used": 0.5}])
    first.report(source("a", UUID), with_pods, delivery(cpu_used=2))
    second.report(source("b", UUID), delivery(cpu_used=3))
    for replica in replicas:
        wait_for(lambda replica=replica: nodes(replica, lambda n: n.reading.cpu_used) == {"a": 2, "b": 3})
        assert pods(replica) == {"p": 0.5}
    uuids = nodes(first, lambda n: n.system_uuid)
    assert uuids["a"] == UUID != uuids["b"]
    assert nodes(second, lambda n: n.system_uuid) == uuids

    second.report(source("a", UUID, cpus=8), delivery(cpu_used=4, pods=[{"uid": "q", "cpu_used": 1}]))
    wait_for(lambda: nodes(first, lambda n: (n.reading.cpu_used, n.topology.cores))["a"] == (4, 8))
    assert pods(first) == {"q": 1}
    assert sql(mysql_url, "SELECT name, num_cores FROM systems ORDER BY name") == [("a", 8), ("b", 16)]


def test_while_mysql_is_down_a_replica_is_fresh_for_its_own_agents_only(start_backend, own_mysql):
    first, second = (start_backend(database=own_mysql.url, settings={"stale_after": 5}) for _ in range(2))
    with Reporter(first, {"a": {}}), Reporter(second, {"b": {}}):
        wait_for(lambda: nodes(first, lambda n: n.state) == {"a": "fresh", "b": "fresh"})
        own_mysql.kill()
        wait_for(lambda: nodes(first, lambda n: n.state) == {"a": "fresh", "b": "stale"})
        with pytest.raises(grpc.RpcError, match="cannot use the database"):
            fleet(first).GetHistory(fleet_pb2.GetHistoryRequest(node="a"))
        own_mysql.start()
        wait_for(lambda: nodes(first, lambda n: n.state) == {"a": "fresh", "b": "fresh"})


def test_one_replica_leads_and_another_takes_over_when_it_stops_or_hangs(kube, start_backend, mysql_url):
    def start():
        flags = ("--kubeconfig", kube.backend_kubeconfig, "--lease", "default/elbowroom")
        return start_backend(*flags, database=mysql_url)

    def says(backend):
        lines = [line for line in backend.process.log.splitlines() if "Lease default/elbowroom" in line]
        return lines[-1].rpartition(": ")[2] if lines else None

    first = start()
    wait_for(lambda: says(first) == "leading")
    second = start()
    wait_for(lambda: says(second) == "following")

    second.report("a", delivery(age=900))
    wait_for(lambda: sql(mysql_url, "SELECT 1 FROM samples_5m"), "the leader's roll-up")
    first.process.freeze()
    wait_for(lambda: says(second) == "leading")
    first.process.thaw()
    wait_for(lambda: says(first) == "following")

    holder = kube.get(LEASE)["spec"]["holderIdentity"]
    assert second.process.terminate() == 0
    assert kube.get(LEASE)["spec"]["holderIdentity"] != holder
    wait_for(lambda: says(first) == "leading")
    assert kube.get(LEASE)["spec"]["leaseTransitions"] == 2
    first.process.kill()
    kube.delete(LEASE)


def test_a_rename_through_one_replica_never_refreshes_the_old_name_on_another(start_backend, mysql_url):
    first, second = start_backend(database=mysql_url), start_backend(database=mysql_url)
    first.report(source("old", UUID), delivery(age=600, cpu_used=1))
    sql(mysql_url, "UPDATE systems SET updated_at = '2020-01-01 00:00:00'")
    second.report(source("new", UUID), delivery(cpu_used=2))
    fresh = wait_for(lambda: [name for name, state in nodes(first, lambda n: n.state).items() if state == "fresh"])
    assert fresh == ["new"]
