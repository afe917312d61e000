"""The spool's file: one SQLite table of samples, each with a checksum. Reads and writes raise sqlite3.Error."""

import contextlib
import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_HEADER = struct.Struct("<Id")  # the boot, and its clock
_PAGE = 4096


@dataclass(frozen=True, slots=True)
class Record:
    sequence: int
    boot: int  # a checksum of the boot id
    taken_at: float  # seconds by that boot's clock
    sample: bytes

    def pack(self) -> bytes:
        body = _HEADER.pack(self.boot, self.taken_at) + self.sample
        return zlib.crc32(body).to_bytes(4) + body


def unpack(sequence: int, data: object) -> Record | None:
    """None if it is damaged. SQLite checks its own structure, but not what is stored in it."""
    if not isinstance(data, bytes) or len(data) < 4 + _HEADER.size or zlib.crc32(data[4:]) != int.from_bytes(data[:4]):
        return None
    boot, taken_at = _HEADER.unpack_from(data, 4)
    return Record(sequence, boot, taken_at, data[4 + _HEADER.size :])


def is_corruption(error: sqlite3.Error) -> bool:
    """As opposed to a disk that is full or failing, where the file is best left alone."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def remove_files(path: Path) -> None:
    for suffix in ("", "-wal", "-shm", "-journal"):
        with contextlib.suppress(OSError):
            path.with_name(path.name + suffix).unlink()


class RecordFile:
    def __init__(self, path: Path, log_bytes: int) -> None:
        self._db = sqlite3.connect(path, timeout=0)
        self._db.text_factory = bytes  # damage can turn a blob into text that is not UTF-8
        try:
            # Exclusive locking spares the shared index and four system calls a commit. With synchronous=NORMAL a
            # commit survives the process's death, and only the last ones can be lost with the power.
            self._db.executescript(f"""
                PRAGMA locking_mode=EXCLUSIVE; PRAGMA page_size={_PAGE}; PRAGMA auto_vacuum=FULL;
                PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA secure_delete=OFF; PRAGMA cache_size=32;
                PRAGMA wal_autocheckpoint={max(log_bytes // _PAGE, 1)}; PRAGMA journal_size_limit={log_bytes};
                CREATE TABLE IF NOT EXISTS samples (sequence INTEGER PRIMARY KEY, record BLOB NOT NULL);
            """)
        except (sqlite3.Error, UnicodeDecodeError) as error:  # a message may quote the damaged schema
            self._db.close()
            raise error if isinstance(error, sqlite3.Error) else sqlite3.DatabaseError("malformed schema") from None

    def survey(self) -> tuple[int, int]:
        """The number of records and the highest sequence, after a check of the whole file."""
        if self._db.execute("PRAGMA quick_check(1)").fetchone() != (b"ok",):
            raise sqlite3.DatabaseError("it fails SQLite's integrity check")
        count, last = self._db.execute("SELECT count(record) FROM samples").fetchone()[0], self.newest()
        if not 0 <= last < 2**62:
            raise sqlite3.DatabaseError("it holds an impossible sequence number")
        return count, last

    def newest(self) -> int:
        sequence: int = self._db.execute("SELECT coalesce(max(sequence), 0) FROM samples").fetchone()[0]
        return sequence

    def size(self) -> int:
        pages, free = (self._db.execute(f"PRAGMA {name}_count").fetchone()[0] for name in ("page", "freelist"))
        return int(pages - free) * _PAGE

    def scan(self, backwards: bool = False) -> Iterator[tuple[int, Record | None]]:
        query = f"SELECT sequence, record FROM samples WHERE sequence > 0 ORDER BY 1 {'DESC' if backwards else ''}"
        with contextlib.closing(self._db.execute(query)) as rows:
            for sequence, data in rows:
                yield sequence, unpack(sequence, data)

    def insert(self, records: Iterable[Record]) -> None:
        self._db.executemany("INSERT INTO samples VALUES (?, ?)", ((each.sequence, each.pack()) for each in records))

    def delete(self, sequences: Iterable[int]) -> int:
        return self._db.executemany("DELETE FROM samples WHERE sequence = ?", [(each,) for each in sequences]).rowcount

    def delete_oldest(self) -> None:
        self._db.execute("DELETE FROM samples WHERE sequence = (SELECT min(sequence) FROM samples)")

    def commit(self) -> None:
        self._db.commit()

    def roll_back(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._db.rollback()

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._db.close()
