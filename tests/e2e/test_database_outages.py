"""A real backend whose MySQL is down, hung, read-only or replaced."""

import urllib.request

import pytest

from elbowroom.backend.ingest.writer import MOST_ROWS
from elbowroom.v1 import scoring_pb2, scoring_pb2_grpc, telemetry_pb2, telemetry_pb2_grpc
from tests.support.backend import delivery, source
from tests.support.forwarder import Forwarder
from tests.support.mysql import PASSWORD, sql
from tests.support.processes import wait_for
from tests.support.senders import Senders, stored

pytestmark = pytest.mark.slow

IMPATIENT = "?read_timeout=2"


def score(backend, name):
    stub = scoring_pb2_grpc.ScoringServiceStub(backend.channel)
    (node,) = stub.ScoreNodes(scoring_pb2.ScoreNodesRequest(nodes=[name]), timeout=30).scores
    return node.score if node.state == "fresh" else None


def follow_a_change(backend, senders):
    """Shows that scores come from samples sent from now on."""
    name, rising = senders.names[0], senders.cpu_used < 8
    before = wait_for(lambda: score(backend, name), "a first sample")
    senders.cpu_used = 16.0 if rising else 0.0
    wait_for(lambda: (score(backend, name) - before) * (-1 if rising else 1) > 0.2, "the score to follow the load")


def test_through_each_kind_of_outage_scores_stay_fresh_and_nothing_is_acknowledged(own_mysql, start_backend, shape):
    server = own_mysql
    with Forwarder(lambda: server.port) as link:
        url = server.url.replace(f":{server.port}/", f":{link.port}/") + IMPATIENT
        backend = start_backend(database=url, shape=shape)
        with Senders([backend], ["a", "b", "c"]) as senders:
            for begin, end, cause in [
                (
                    lambda: server.admin("SET GLOBAL super_read_only = ON"),
                    lambda: server.admin("SET GLOBAL read_only = OFF"),
                    "it is read-only",
                ),
                (server.freeze, server.thaw, "timed out"),
                (server.kill, server.start, "check that MySQL is running"),
            ]:
                senders.wait_for_acknowledgements()
                logged = len(backend.ingest.process.log)
                begin()
                senders.wait_for_sending(1)
                first = len(senders.sent)
                wait_for(lambda: cause in backend.ingest.process.log[logged:], f"the log to say '{cause}'")  # noqa: B023
                follow_a_change(backend, senders)
                assert senders.sent[first:]
                assert senders.acknowledged.isdisjoint(senders.sent[first:])
                assert urllib.request.urlopen(backend.url + "/healthz").status == 200
                assert urllib.request.urlopen(backend.url + "/readyz").status == 200
                end()
            senders.wait_for_acknowledgements()
            link.fall_silent()
            senders.wait_for_acknowledgements()
            senders.finish()
    assert stored(server.url) == sorted(senders.sent)
    assert backend.metric("elbowroom_database_errors_total") > 0
    assert PASSWORD not in backend.process.log
    assert "Traceback" not in backend.process.log


def test_a_backend_starts_without_mysql_holds_only_so_much_and_stops_while_it_hangs(own_mysql, start_backend):
    own_mysql.kill()
    backend = start_backend(database=own_mysql.url)
    (complaint,) = [line for line in backend.process.log.splitlines() if "backend ready" not in line]
    assert "Connection refused" in complaint
    assert "check that MySQL is running" in complaint

    with Senders([backend], ["a"]) as senders:
        follow_a_change(backend, senders)
        wide = [delivery(age=100 + n, backlog=True, sockets=[{}] * 255) for n in range(MOST_ROWS // 256 + 1)]
        request = telemetry_pb2.ReportRequest(source=source("flood"), deliveries=wide)
        call = telemetry_pb2_grpc.TelemetryServiceStub(backend.channel).Report(iter([request]), timeout=60)
        answer = next(call)
        assert answer.deferred
        assert not answer.acknowledgements
        assert backend.metric("elbowroom_ingest_pending_rows") <= MOST_ROWS
        call.cancel()
        follow_a_change(backend, senders)
        assert not senders.acknowledged

        own_mysql.start()
        senders.wait_for_acknowledgements()
        own_mysql.freeze()
        senders.wait_for_sending()
        assert backend.process.terminate() == 0
    own_mysql.thaw()
    assert senders.acknowledged <= set(stored(own_mysql.url))
    assert PASSWORD not in backend.process.log
    assert "Traceback" not in backend.process.log


def test_after_the_database_is_replaced_by_an_empty_one_no_node_writes_as_another(shared_mysql, start_backend, shape):
    url = shared_mysql.new_database()
    name = url.rpartition("/")[2]
    backend = start_backend(database=url, shape=shape)
    for node in "ab":
        backend.report(node, delivery())
    backend.process.freeze()  # so that it sees no outage, as when a name is moved to another server
    for (session,) in shared_mysql.admin(f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"):
        shared_mysql.admin(f"KILL {session}")
    shared_mysql.admin(f"DROP DATABASE {name}", f"CREATE DATABASE {name}")
    backend.process.thaw()
    for node, cpu_used in (("c", 3.0), ("a", 1.0), ("b", 2.0)):
        backend.report(node, delivery(cpu_used=cpu_used))
    assert sql(url, "SELECT node, cpu_used FROM node_overview ORDER BY node") == [("a", 1.0), ("b", 2.0), ("c", 3.0)]
