"""`TelemetryService`: samples in, acknowledgements out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from prometheus_client import CollectorRegistry, Gauge

from elbowroom.backend.api.later import Later
from elbowroom.backend.ingest.intake import Intake
from elbowroom.backend.ingest.validation import RefusedError, decode_source
from elbowroom.backend.security.guard import Agent, Guard
from elbowroom.backend.sources import Source
from elbowroom.v1 import limits, telemetry_pb2_grpc
from elbowroom.v1.telemetry_pb2 import Acknowledgement, ReportRequest, ReportResponse

Context = grpc.aio.ServicerContext[ReportRequest, ReportResponse]

_TAKEN_AT_ONCE = 16  # between two turns of the event loop
_UNHURRIED_SECONDS = 1.0  # the samples of streams that send less often than this are held, and taken together
# Writing an answer costs a fifth of all that a sample does, so a large fleet's are written two at a time.
_LARGE_FLEET, _PAIR_SECONDS = 1000, 7.0
_MOST_UNREAD = 8 * limits.MAX_DELIVERIES


class _Outbox:
    """A stream's answers. They are written from a task of their own, so that reading never waits on a commit."""

    def __init__(self, context: Context, unpaired: Later, offbeat: bool) -> None:
        self.awaited = 0  # deliveries that have had no answer yet
        self.received_at = 0.0  # the stream's last message
        self.in_pairs = False
        self.held: Callable[[], None] | None = None  # takes its last message, if that still waits
        self._context, self._unpaired, self._offbeat = context, unpaired, offbeat
        self._acknowledgements: list[Acknowledgement] = []
        self._deferred: list[int] = []
        self._writing: asyncio.Task[None] | None = None
        self._answered: asyncio.Future[None] | None = None
        self._closed = False

    def acknowledge(self, acknowledgement: Acknowledgement) -> None:
        self._acknowledgements.append(acknowledgement)
        self._wake()

    def defer(self, sequence: int) -> None:
        self._deferred.append(sequence)
        self._wake()

    def take_held(self) -> None:
        take, self.held = self.held, None
        if take is not None:
            take()

    async def catch_up(self) -> None:
        """Stops a sender that does not read its answers from piling them up here."""
        if self._writing and len(self._acknowledgements) + len(self._deferred) > _MOST_UNREAD:
            await self._writing

    async def finish(self) -> None:
        self.in_pairs = False
        self.take_held()
        self._flush()
        if self.awaited:
            self._answered = asyncio.get_running_loop().create_future()
            await self._answered
        if self._writing:
            await self._writing

    def close(self) -> None:
        self._closed = True
        if self._writing:
            self._writing.cancel()

    def _wake(self) -> None:
        self.awaited -= 1
        if self._answered and not self.awaited and not self._answered.done():
            self._answered.set_result(None)
        if not self.in_pairs or len(self._acknowledgements) != 1 or self._deferred:
            self._flush()
        elif self._offbeat:  # or streams that began together would all be answered in the same interval
            self._offbeat = False
            self._flush()
        else:
            self._unpaired.add(self._flush)

    def _flush(self) -> None:
        if (self._acknowledgements or self._deferred) and self._writing is None and not self._closed:
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        most = limits.MAX_DELIVERIES
        # The sender has gone, and will send again what it has not heard of.
        with contextlib.suppress(grpc.aio.BaseError, grpc.RpcError, asyncio.InvalidStateError):
            while self._acknowledgements or self._deferred:
                response = ReportResponse(
                    acknowledgements=self._acknowledgements[:most], deferred=self._deferred[:most]
                )
                del self._acknowledgements[:most], self._deferred[:most]
                await self._context.write(response)
        self._writing = None


class TelemetryService(telemetry_pb2_grpc.TelemetryServiceServicer):
    def __init__(self, intake: Intake, guard: Guard, registry: CollectorRegistry, clock: Callable[[], float]) -> None:
        self._intake, self._guard, self._clock = intake, guard, clock
        self._streams = 0
        self._held, self._unpaired = Later(0), Later(_PAIR_SECONDS)
        streams = Gauge("elbowroom_report_streams", "Open streams from agents.", registry=registry)
        streams.set_function(lambda: self._streams)

    def register(self, server: grpc.aio.Server) -> None:
        telemetry_pb2_grpc.add_TelemetryServiceServicer_to_server(self, server)

    async def Report(self, request_iterator: AsyncIterator[ReportRequest], context: Any) -> None:  # type: ignore[override]
        agent = await self._guard.admit_agent(context)
        if self._streams >= limits.MAX_STREAMS:
            message = f"the backend holds its limit of {limits.MAX_STREAMS} streams; add a replica"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        self._streams += 1
        outbox = _Outbox(context, self._unpaired, offbeat=self._streams % 2 == 0)
        try:
            await self._read(context, agent, outbox)
            await outbox.finish()
        finally:
            self._streams -= 1
            outbox.close()

    async def _read(self, context: Any, agent: Agent, outbox: _Outbox) -> None:
        source: Source | RefusedError = RefusedError("source", "the stream has not named its source")
        while True:
            try:
                request = await context.read()
            except DecodeError:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is not a ReportRequest")
            if request is grpc.aio.EOF:
                return
            if len(request.deliveries) > limits.MAX_DELIVERIES:
                message = f"a message may hold at most {limits.MAX_DELIVERIES} deliveries"
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
            if request.HasField("source"):
                try:
                    source = decode_source(request.source)
                except RefusedError as refusal:
                    source = refusal.with_traceback(None)  # or a cycle would hold the whole message
                else:
                    if reason := agent.refusal(source):
                        await context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
            await self._deliver(request, source, outbox)
            del request  # or each idle stream would hold its last message
            await outbox.catch_up()

    async def _deliver(self, request: ReportRequest, source: Source | RefusedError, outbox: _Outbox) -> None:
        intake, deliveries = self._intake, request.deliveries
        dropped = request.dropped_samples if request.HasField("dropped_samples") else None
        # Ages count from the message's arrival, however long its last delivery waits for its turn.
        received_at, previous = self._clock(), outbox.received_at
        outbox.received_at = received_at
        outbox.in_pairs = self._streams > _LARGE_FLEET
        outbox.take_held()

        def take(start: int = 0) -> None:
            for delivery in deliveries[start : start + _TAKEN_AT_ONCE]:
                outbox.awaited += 1
                if isinstance(source, RefusedError):
                    intake.refuse(delivery, outbox, source)
                else:
                    intake.take(source, delivery, outbox, received_at, dropped)

        if len(deliveries) > _TAKEN_AT_ONCE:
            await intake.writer.wait_for_room()
            for start in range(0, len(deliveries), _TAKEN_AT_ONCE):
                take(start)
                await asyncio.sleep(0)
        elif received_at - previous > _UNHURRIED_SECONDS:
            outbox.held = take
            self._held.add(outbox.take_held)
        else:
            take()
