"""A trace file as rows of cells: whatever its compression, encoding, line ends and separator, and below any title."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from elbowroom.v1.errors import ElbowroomError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # lines
_LONGEST_LINE = 65536
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"PAR1": "a Parquet file",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
}
_COMMENT = re.compile(r"#(?!#+$|[A-Z/0]+[!?A]$)")  # but not a spreadsheet's #N/A, #DIV/0! or ####
_NOT_IN_A_NAME = re.compile(r"[\W_]+")


class TraceError(ElbowroomError):
    def __init__(self, path: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{path}{f', line {line}' if line else ''}: {cause}")


def column_key(heading: str) -> str:
    """`CPU used`, `cpuUsed` and `cpu_used` are one name."""
    return _NOT_IN_A_NAME.sub("", heading).lower()


class Table:
    """`rows` gives the header first, and then every row that holds anything, each with its line number."""

    def __init__(self, path: Path, on_bytes: Callable[[int], None]) -> None:
        self.path = path
        self.separator = ","
        self._on_bytes = on_bytes
        self._line = 0

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        try:
            with self.path.open("rb") as file:
                yield from self._rows(self._lines(file))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise TraceError(self.path, self._line + 1, "the gzip data is cut off or damaged; copy it again") from error
        except UnicodeError as error:
            raise TraceError(self.path, self._line + 1, "the text is damaged; save it again as UTF-8") from error
        except csv.Error as error:
            raise TraceError(self.path, self._line, f"{error}; look for a stray quote") from error
        except OSError as error:
            raise ElbowroomError(f"cannot read {self.path}: {error.strerror}; check the path") from error

    def _rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        header = self._find_header(lines)
        yield self._line, header
        keys = [column_key(cell) for cell in header]
        marker = keys.index("time")
        began = self._line + 1
        for cells in csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != "\t"):
            if began != self._line and len(cells) != len(header):  # a column of notes may hold line breaks
                raise TraceError(self.path, began, "a quote opens here and does not close; remove it")
            cells = [cell.strip() for cell in cells]
            # Files that were joined end to end repeat their header.
            repeated = len(cells) > marker and cells[marker][-1:] in "eE" and list(map(column_key, cells)) == keys
            if any(cells) and not repeated and not _COMMENT.match(cells[0]):
                yield began, cells
            began = self._line + 1

    def _find_header(self, lines: Iterator[str]) -> list[str]:
        nearest: tuple[int, str] | None = None
        for line in itertools.islice(lines, _HEADER_WITHIN):
            for separator in _SEPARATORS:
                cells = [
                    cell.strip()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=separator != "\t"), [])
                ]
                lacking = {"time", "node"} - {column_key(cell) for cell in cells}
                if not lacking:
                    self.separator = separator
                    return cells
                if len(lacking) == 1 and len(cells) > 1:
                    nearest = self._line, lacking.pop()
        if nearest:
            raise TraceError(self.path, nearest[0], f"the header has no column named {nearest[1]}; add or rename one")
        cause = "no header names the columns time and node" if self._line else "the file is empty"
        raise TraceError(self.path, 1, f"{cause}; a trace is CSV that starts like time,node,cpu_capacity,cpu_used")

    def _lines(self, file: io.BufferedReader) -> Iterator[str]:
        packed = file.peek(2)[:2] == b"\x1f\x8b"
        stream = gzip.GzipFile(fileobj=file) if packed else file
        encoding = self._encoding(stream.peek(4)[:8])
        text = io.TextIOWrapper(cast(BinaryIO, stream), encoding, "surrogateescape")
        told = 0
        while line := text.readline(_LONGEST_LINE):
            self._line += 1
            if len(line) == _LONGEST_LINE:
                raise TraceError(self.path, self._line, "the line is too long for a row; check that this is a CSV file")
            if self._line % 4096 == 0 and file.seekable():
                self._on_bytes(file.tell() - told)
                told = file.tell()
            if not line.isascii():
                line = _mended(line)
            yield line.removesuffix("\x1a")  # DOS's end of file

    def _encoding(self, start: bytes) -> str:
        for magic, what in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise TraceError(self.path, None, f"this is {what}; save it as CSV, plain or gzipped")
        for mark, encoding in _BYTE_ORDER_MARKS:
            if start.startswith(mark):
                return encoding
        if b"\0" in start[:2]:
            return "utf-16-be" if start[0] == 0 else "utf-16-le"
        return "utf-8"


def _mended(line: str) -> str:
    """What is not UTF-8 is taken for Windows' Western encoding, in which Excel saves a plain CSV file."""
    try:
        line.encode()
    except UnicodeEncodeError:
        line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
    return line.replace("\ufeff", "").replace("\u200b", "")
