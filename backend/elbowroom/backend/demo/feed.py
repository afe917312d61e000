"""Reports the simulated nodes to a backend in this process, through its gRPC port as agents would."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

import grpc

from elbowroom.backend.api import messages
from elbowroom.backend.demo.cast import NODES
from elbowroom.backend.demo.simulation import Simulation
from elbowroom.backend.fleet.cluster import Cluster
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.placements import Placements
from elbowroom.backend.fleet.workloads import Workloads
from elbowroom.backend.leadership import Alone
from elbowroom.backend.oversubscription.lender import OfferEngine
from elbowroom.backend.parts import Parts
from elbowroom.backend.readings import Sample
from elbowroom.backend.store import recommendations
from elbowroom.backend.store.recommendations import RecommendationRow
from elbowroom.v1 import reading_pb2
from elbowroom.v1.endpoint import Endpoint
from elbowroom.v1.errors import ElbowroomError
from elbowroom.v1.telemetry_pb2 import Delivery, ReportRequest
from elbowroom.v1.telemetry_pb2_grpc import TelemetryServiceStub

_INTERVAL_SECONDS = 2.0
_TIMEOUT_SECONDS = 120.0


class Feed:
    def __init__(self, parts: Parts, channel: grpc.Channel, endpoint: Endpoint) -> None:
        self._parts, self._stub, self._endpoint = parts, TelemetryServiceStub(channel), endpoint
        self._sent_at = parts.clock.wall()
        self._simulations = [Simulation(node, self._sent_at) for node in NODES]

    async def send_history(self) -> None:
        parts = self._parts
        for simulation in self._simulations:
            parts.fleet.put_node(simulation.cluster_node())
            for pod in simulation.cluster_pods():
                parts.fleet.put_pod(pod)
        histories = [(simulation, list(simulation.history())) for simulation in self._simulations]
        await self._send(histories)
        offers = [row for simulation, samples in histories for row in self._past_offers(simulation, samples)]
        await parts.database.run(recommendations.insert, offers, lane="upkeep")
        await self._send_present()

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            await self._send_present()

    async def _send_present(self) -> None:
        now = self._parts.clock.wall()
        # After a laptop's sleep, or a step of its clock, the time in between is a gap.
        duration = now - self._sent_at if 0 < now - self._sent_at < _TIMEOUT_SECONDS else _INTERVAL_SECONDS
        self._sent_at = now
        await self._send([(each, [sample]) for each in self._simulations if (sample := each.sample(now, duration))])

    async def _send(self, samples: Iterable[tuple[Simulation, Sequence[Sample]]]) -> None:
        def report() -> None:
            requests = (self._request(*each) for each in samples)
            for response in self._stub.Report(requests, metadata=self._endpoint.metadata(), timeout=_TIMEOUT_SECONDS):
                if refusals := [each.reason for each in response.acknowledgements if not each.stored]:
                    raise ElbowroomError(f"the backend refused a simulated sample: {refusals[0]}")

        await asyncio.to_thread(report)

    def _request(self, simulation: Simulation, samples: Sequence[Sample]) -> ReportRequest:
        request = ReportRequest(source=messages.source(simulation.source, simulation.source.claim.uuid))
        # With no age, a sample goes by its own time, which here is the backend's clock.
        request.deliveries.extend(Delivery(sequence=n, sample=_message(each)) for n, each in enumerate(samples))
        return request

    def _past_offers(self, simulation: Simulation, samples: Sequence[Sample]) -> Iterator[RecommendationRow]:
        """What the backend would have recorded had it been running: the same lender, on the samples' clock."""
        name, settings, now = simulation.node.name, self._parts.settings.current.oversubscription, [0.0]
        fleet = Fleet(Cluster())
        fleet.cluster.put_node(simulation.cluster_node())
        lender = OfferEngine(
            fleet, Placements(fleet, Workloads(), lambda: now[0]), lambda: settings, Alone(), lambda: now[0]
        )
        system, stored = fleet.admit(simulation.source, 0.0), self._parts.fleet.systems[simulation.source.claim]
        for sample in samples:
            now[0] = sample.observed_at
            fleet.observe(system, sample)
            lender.observe(system, sample)
            offer = lender.offer(name)
            yield RecommendationRow(now[0], name, stored.id, offer.policy, *offer.amounts, offer.reason)


def _message(sample: Sample) -> reading_pb2.Sample:
    message = messages.sample(sample)
    if sample.pods is not None:
        message.pods.duration = sample.pods.duration
        for pod in sample.pods.table.readings():
            message.pods.readings.add(**messages.fields(pod))
    return message
