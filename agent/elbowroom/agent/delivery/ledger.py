"""A few counts kept beside the spool, so that samples lost with a ruined spool can still be counted. Also its lock."""

import contextlib
import fcntl
import os
import struct
import zlib
from pathlib import Path

from elbowroom.v1.errors import ElbowroomError

_COUNTS = struct.Struct("<QQQ")


class Ledger:
    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ElbowroomError(
                f"cannot keep a spool in {path.parent}: {error.strerror}; set --state-dir to a writable folder"
            ) from error
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(self._fd)
            raise ElbowroomError(f"another agent is using {path.parent}; stop it, or set --state-dir") from error

    def read(self) -> tuple[int, int, int]:
        """How many samples the spool held at the least, the newest one's sequence, and how many were dropped."""
        data = os.pread(self._fd, _COUNTS.size + 4, 0)
        counts, checksum = data[: _COUNTS.size], data[_COUNTS.size :]
        if len(checksum) < 4 or zlib.crc32(counts) != int.from_bytes(checksum):
            return 0, 0, 0
        held, newest, dropped = _COUNTS.unpack(counts)
        return held, newest, dropped

    def write(self, held: int, newest: int, dropped: int) -> None:
        counts = _COUNTS.pack(held, newest, dropped)
        with contextlib.suppress(OSError):  # the spool reports a failing disk
            os.pwrite(self._fd, counts + zlib.crc32(counts).to_bytes(4), 0)

    def close(self) -> None:
        os.close(self._fd)
