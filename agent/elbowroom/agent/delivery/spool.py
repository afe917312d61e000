"""Samples that the backend has not acknowledged yet: on disk, bounded in bytes, the oldest dropped first.

No trouble with the disk stops the agent. What cannot be written waits in memory, and a damaged file is rebuilt from
what can still be read. Every sample lost either way is counted.
"""

import contextlib
import logging
import sqlite3
import time
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from elbowroom.agent.delivery.ledger import Ledger
from elbowroom.agent.delivery.records import Record, RecordFile, is_corruption, remove_files
from elbowroom.v1.limits import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

LARGEST_SAMPLE = MAX_MESSAGE_BYTES - 2**19  # leaves room for the rest of its message
_MOST_IN_MEMORY = 2**20
_LARGEST_LOG = 2**20
_FORGOTTEN_BETWEEN_COMMITS = 64


class Spool:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self._path, self._ledger = folder / "spool.db", Ledger(folder / "spool.count")
        self._log_bytes = min(most_bytes // 8, _LARGEST_LOG)
        self._most_bytes = most_bytes - 2 * self._log_bytes  # the log passes its mark by one commit
        self._held, self._newest, self.dropped = self._ledger.read()  # the first two: in the file
        self._file: RecordFile | None = None
        self._unwritten: dict[int, Record] = {}
        self._forgotten: set[int] = set()  # deleted with the next write: a crash before it only costs a resend
        self._next = self._newest + 1
        self._trouble = ""
        self._dropping = False
        self._write()
        if self._file is None:
            self._next = time.time_ns() // 1000  # above whatever the file holds, should it come within reach

    def __len__(self) -> int:
        return max(self._held - len(self._forgotten), 0) + len(self._unwritten)

    def append(self, sample: bytes, boot: int, taken_at: float) -> Record | None:
        """None if the sample is too large ever to be sent."""
        if len(sample) > LARGEST_SAMPLE:
            log.warning("dropped a sample of %d bytes, which no message can hold", len(sample))
            self.dropped += 1
            self._record_counts()
            return None
        record = self._unwritten[self._next] = Record(self._next, boot, taken_at, sample)
        self._next += 1
        self._write()
        return record

    def forget(self, sequences: Iterable[int]) -> None:
        for sequence in sequences:
            if self._unwritten.pop(sequence, None) is None and 0 < sequence < self._next:
                self._forgotten.add(sequence)
        if self._file and len(self._forgotten) >= _FORGOTTEN_BETWEEN_COMMITS:
            self._write()

    def oldest(self, skip: Container[int], most_records: int, most_bytes: int) -> list[Record]:
        """At least one if there is one, however large."""
        records: list[Record] = []
        for record in self._records():
            if record.sequence in skip:
                continue
            most_bytes -= len(record.sample)
            if len(records) == most_records or (records and most_bytes < 0):
                break
            records.append(record)
        return records

    def close(self) -> None:
        self._write()
        if self._file:
            self._file.close()
        self._ledger.close()

    def _records(self) -> Iterator[Record]:
        try:
            for sequence, record in self._file.scan() if self._file else ():
                if sequence in self._forgotten:
                    continue
                if record is None:
                    log.warning("dropped a sample that was damaged in the spool")
                    self._forgotten.add(sequence)
                    self.dropped += 1
                else:
                    yield record
        except sqlite3.Error as error:
            self._fail(error)
        yield from list(self._unwritten.values())

    def _write(self) -> None:
        """One commit for all that has changed."""
        for _ in range(2):  # the second time, on a rebuilt file
            try:
                self._commit(self._file or self._open())
            except sqlite3.Error as error:
                if not self._fail(error):
                    break
            else:
                if self._trouble:
                    log.info("the spool can be written again")
                self._trouble = ""
                return
        waiting = sum(len(record.sample) for record in self._unwritten.values())
        while len(self._unwritten) > 1 and waiting > min(self._most_bytes, _MOST_IN_MEMORY):
            waiting -= len(self._unwritten.pop(next(iter(self._unwritten))).sample)
            self.dropped += 1
        self._record_counts()

    def _record_counts(self) -> None:
        # What is only in memory would die with the process, and the next one must count it.
        self._ledger.write(self._held, self._newest, self.dropped + len(self._unwritten))

    def _open(self) -> RecordFile:
        self._file = file = RecordFile(self._path, self._log_bytes)
        try:
            count, last = file.survey()
        except sqlite3.Error as error:
            if not is_corruption(error):  # a damaged file stays open, to be salvaged
                file.close()
                self._file = None
            raise
        # With its log lost, the file falls back to an older state, whose acknowledged rows can make up the count.
        if (lost := max(self._held - count, min(self._held, self._newest - last))) > 0:
            log.warning("dropped %d samples that are missing from the spool", lost)
            self.dropped += lost
        self._held, self._newest, self._next = count, last, max(self._next, last + 1)
        return file

    def _commit(self, file: RecordFile) -> None:
        kept = self._held - (file.delete(self._forgotten) if self._forgotten else 0)
        file.insert(self._unwritten.values())
        held, dropped = kept + len(self._unwritten), 0
        while held > 1 and file.size() > self._most_bytes:
            file.delete_oldest()
            held, dropped = held - 1, dropped + 1
        if dropped or held < self._held:
            # Whether or not the commit below happens, the file holds this many.
            self._ledger.write(max(kept - dropped, 0), 0, self.dropped + dropped)
        newest = max(self._unwritten) if self._unwritten else file.newest()
        file.commit()
        if dropped and not self._dropping:
            log.warning("the spool is full, so the oldest samples are being dropped; --spool-bytes sets its size")
        self._dropping = bool(dropped) or (self._dropping and held > 1)
        self._held, self._newest, self.dropped = held, newest, self.dropped + dropped
        self._unwritten.clear()
        self._forgotten.clear()
        self._record_counts()

    def _fail(self, error: sqlite3.Error) -> bool:
        """Whether it is worth trying again at once."""
        if is_corruption(error):
            log.warning("the spool %s is damaged (%s); rebuilding it from what can be read", self._path, error)
            self._rebuild()
            return True
        if str(error) != self._trouble:
            log.warning("cannot write the spool %s (%s); samples wait in memory. Check the disk", self._path, error)
        self._trouble = str(error)
        if self._file:
            self._file.roll_back()
        return False

    def _rebuild(self) -> None:
        """Reads from both ends up to the damage. The next open counts what is missing."""
        damaged, self._file = self._file, None
        draft = self._path.with_name("spool.new")
        remove_files(draft)
        with contextlib.suppress(sqlite3.Error), contextlib.closing(RecordFile(draft, self._log_bytes)) as rebuilt:
            if damaged:
                damaged.roll_back()
                rebuilt.insert(_salvage(damaged, self._forgotten | self._unwritten.keys()))
            rebuilt.commit()
        if damaged:
            damaged.close()
        remove_files(self._path)
        with contextlib.suppress(OSError):
            draft.replace(self._path)
        self._held, self._newest = max(self._held - len(self._forgotten), 0), 0
        self._forgotten.clear()


def _salvage(file: RecordFile, seen: set[int]) -> Iterator[Record]:
    for backwards in (False, True):
        with contextlib.suppress(sqlite3.Error):
            for sequence, record in file.scan(backwards=backwards):
                if record is not None and sequence not in seen and sequence < 2**62:
                    seen.add(sequence)
                    yield record
