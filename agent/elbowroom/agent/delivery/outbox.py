"""What to send next on one stream: the present at once, and the backlog behind it, one bounded message at a time."""

import logging
from collections.abc import Callable

from elbowroom.agent.delivery.records import Record
from elbowroom.agent.delivery.spool import Spool
from elbowroom.v1 import pod_columns, source_pb2, telemetry_pb2

log = logging.getLogger(__name__)

BACKLOG_BYTES = 256 * 2**10
BACKLOG_SAMPLES = 256
_OVERTAKEN_SECONDS = 60  # a sample is taken for lost once another that was sent this much later is acknowledged
_MOST_UNANSWERED = 1024


class Outbox:
    def __init__(self, spool: Spool, boot: int, clock: Callable[[], float]) -> None:
        """`clock` is the boot clock."""
        self._spool, self._boot, self._clock = spool, boot, clock
        self._sent: dict[int, float] = {}  # when, by sequence, oldest first
        self._backlog: set[int] = set()  # the part of those that came from the backlog
        self._source: source_pb2.Source | None = None
        self._last_present = 0
        self._holding = False
        self._last_reason = ""
        self._packs_pods = False  # the spool holds rows, which every backend reads

    @property
    def is_settled(self) -> bool:
        return not self._sent

    def next_request(self, source: source_pb2.Source, present: Record | None) -> telemetry_pb2.ReportRequest | None:
        if present is not None and present.sequence > self._last_present:
            self._last_present = present.sequence
            return self._request(source, [present], backlog=False)
        if not self._last_present or self._holding or self._backlog or len(self._spool) <= len(self._sent):
            return None
        records = self._spool.oldest(self._sent, BACKLOG_SAMPLES, BACKLOG_BYTES)
        self._backlog = {record.sequence for record in records}
        return self._request(source, records, backlog=True) if records else None

    def receive(self, response: telemetry_pb2.ReportResponse) -> None:
        done, latest = [], None
        self._packs_pods |= response.accepts_pod_columns
        for acknowledgement in response.acknowledgements:
            if (sent_at := self._release(acknowledgement.sequence)) is None:
                continue
            done.append(acknowledgement.sequence)
            latest, self._holding = sent_at, False
            if acknowledgement.reason and acknowledgement.reason != self._last_reason:
                self._last_reason = acknowledgement.reason
                fate = "stored a sample in part" if acknowledgement.stored else "refused a sample"
                log.warning("the backend %s: %r", fate, acknowledgement.reason)
        self._spool.forget(done)
        for sequence in response.deferred:
            self._release(sequence)
            self._holding = True
        while latest is not None and self._sent and next(iter(self._sent.values())) < latest - _OVERTAKEN_SECONDS:
            self._release(next(iter(self._sent)))

    def _release(self, sequence: int) -> float | None:
        self._backlog.discard(sequence)
        return self._sent.pop(sequence, None)

    def _request(self, source: source_pb2.Source, records: list[Record], backlog: bool) -> telemetry_pb2.ReportRequest:
        now = self._clock()
        request = telemetry_pb2.ReportRequest(dropped_samples=self._spool.dropped)
        if source is not self._source:
            self._source = source
            request.source.CopyFrom(source)
        for record in records:
            age = max(now - record.taken_at, 0.0) if record.boot == self._boot else None
            sample = request.deliveries.add(sequence=record.sequence, age=age, backlog=backlog).sample
            sample.MergeFromString(record.sample)
            if self._packs_pods:
                pod_columns.pack(sample.pods)
            self._sent[record.sequence] = now
        while len(self._sent) > _MOST_UNANSWERED:  # they stay in the spool, and go again once the backend answers
            self._release(next(iter(self._sent)))
            self._holding = True
        return request
