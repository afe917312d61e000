"""The stated limits, from outside a real backend: at the limit all is taken, and past it the refusal names it."""

import sys
import threading

import grpc
import pytest

from elbowroom.v1 import limits, telemetry_pb2, telemetry_pb2_grpc
from tests.support.backend import Backend, delivery, source
from tests.support.processes import ELBOWROOM, Processes, wait_for

pytestmark = pytest.mark.slow

# Reaching the two largest limits would take minutes, so this backend is started with smaller ones.
STREAMS, SYSTEMS = 300, 20
LAUNCH = (
    f"from elbowroom.v1 import limits; limits.MAX_STREAMS, limits.MAX_SYSTEMS = {STREAMS}, {SYSTEMS}; "
    "from elbowroom.cli.main import main; main()"
)


class SmallerLimits(Processes):
    def __call__(self, name, command):
        return super().__call__(name, [sys.executable, "-c", LAUNCH, *command[len(ELBOWROOM) :]])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with SmallerLimits(tmp_path_factory.mktemp("limits")) as spawn:
        backend = Backend(spawn).start()
        for name in ("known", "n" * limits.MAX_NAME_LENGTH):
            assert backend.report(name, delivery())[0].stored
        yield backend
        backend.channel.close()


def stream(backend, requests):
    return telemetry_pb2_grpc.TelemetryServiceStub(backend.channel).Report(iter(requests), timeout=120)


def test_name_length(small):
    [answer] = small.report("n" * (limits.MAX_NAME_LENGTH + 1), delivery())
    assert not answer.stored
    assert str(limits.MAX_NAME_LENGTH) in answer.reason


def test_sockets(small):
    at, past = small.report("known", *(delivery(sockets=[{}] * (limits.MAX_SOCKETS + extra)) for extra in (0, 1)))
    assert (at.stored, at.reason, past.stored) == (True, "", False)
    assert f"limit of {limits.MAX_SOCKETS}" in past.reason


def test_too_many_pods_cost_the_pods_but_not_the_sample(small):
    pods = [{"uid": f"pod-{number}", "cpu_used": 0.001} for number in range(limits.MAX_PODS + 1)]
    at, past = small.report("known", delivery(pods=pods[:-1]), delivery(pods=pods))
    assert (at.stored, at.reason, past.stored) == (True, "", True)
    assert "pods" in past.reason


def test_samples_in_a_message(small):
    def answers(count):
        deliveries = [delivery(age=100 + number, backlog=True) for number in range(count)]
        responses = stream(small, [telemetry_pb2.ReportRequest(source=source("known"), deliveries=deliveries)])
        return sum(len(response.acknowledgements) + len(response.deferred) for response in responses)

    assert answers(limits.MAX_DELIVERIES) == limits.MAX_DELIVERIES
    with pytest.raises(grpc.RpcError, match=f"at most {limits.MAX_DELIVERIES}"):
        answers(limits.MAX_DELIVERIES + 1)


def test_past_the_limit_on_systems_only_new_ones_are_refused(small):
    requests = [telemetry_pb2.ReportRequest(source=source(f"n{n}"), deliveries=[delivery()]) for n in range(SYSTEMS)]
    refused = [ack for response in stream(small, requests) for ack in response.acknowledgements if not ack.stored]
    assert [f"limit of {SYSTEMS} systems" in ack.reason for ack in refused] == [True, True]
    assert small.report("known", delivery())[0].stored


def test_past_the_limit_on_streams_reports_are_refused_and_scores_still_served(small):
    done = threading.Event()

    def requests():
        yield telemetry_pb2.ReportRequest(source=source("known"), deliveries=[delivery()])
        done.wait()

    wait_for(lambda: small.metric("elbowroom_report_streams") == 0)
    try:
        calls = [stream(small, requests()) for _ in range(STREAMS)]
        assert all(next(call).acknowledgements[0].stored for call in calls)
        with pytest.raises(grpc.RpcError, match=f"(?s)RESOURCE_EXHAUSTED.*limit of {STREAMS} streams"):
            small.report("known", delivery())
        assert "known" in [row["node"] for row in small.json("scores")]
    finally:
        done.set()
    wait_for(lambda: small.report("known", delivery()), ignore=grpc.RpcError)
