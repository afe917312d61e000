"""PMUs as sysfs describes them (Documentation/ABI/testing/sysfs-bus-event_source-devices-{format,events}).

format/event           config:0-7,32-35
events/cas_count_read  event=0x04,umask=0x03
"""

import re
from dataclasses import dataclass
from pathlib import Path

from elbowroom.agent.host.files import list_names, read_cpus, read_int, read_text

PMU_FOLDER = "sys/bus/event_source/devices"
_FIELDS = ("config", "config1", "config2", "config3")
_UNIT_BYTES = {"B": 1, "Bytes": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_TERM = re.compile(r"([A-Za-z_][\w-]*)(?:=(0[xX][0-9a-fA-F]{1,16}|[0-9]{1,20}))?", re.ASCII)

Configs = tuple[int, ...]  # config to config3


class EncodingError(ValueError):
    """An event that this PMU does not have, or cannot express."""


def parse_terms(text: str) -> list[tuple[str, int]]:
    terms = []
    for part in text.split(","):
        match = _TERM.fullmatch(part.strip())
        if not match:
            raise EncodingError(f"{part.strip()[:40]!r} is not a term such as event=0x04")
        value = match[2] or "1"
        terms.append((match[1], int(value, 16 if value[:2].lower() == "0x" else 10)))
    return terms


def parse_format(text: str) -> tuple[int, list[int]]:
    """Which config a term goes into, and the positions of its bits from the lowest up."""
    field, _, ranges = text.partition(":")
    bits: list[int] = []
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", part)
        if field not in _FIELDS or not match or not int(match[1]) <= int(match[2] or match[1]) < 64:
            raise EncodingError(f"{text[:40]!r} is not a format such as config:0-7")
        bits += range(int(match[1]), int(match[2] or match[1]) + 1)
    return _FIELDS.index(field), bits


@dataclass(frozen=True, slots=True)
class Pmu:
    name: str
    folder: Path

    @property
    def type(self) -> int | None:
        number = read_int(self.folder / "type")
        return number if number is not None and 0 <= number < 2**31 else None

    @property
    def cpumask(self) -> tuple[int, ...] | None:
        """On a PMU outside the cores, the one CPU on which to open each of its instances."""
        return read_cpus(self.folder / "cpumask")

    @property
    def cpus(self) -> tuple[int, ...] | None:
        """On a core PMU, the CPUs that have it, unless all do."""
        return read_cpus(self.folder / "cpus")

    def encode(self, event: str) -> Configs:
        """`event` is a name under events/, or terms."""
        text = event if "=" in event else read_text(self.folder / "events" / event)
        if text is None:
            raise EncodingError(f"{self.name} has no event {event}")
        configs = [0] * len(_FIELDS)
        for term, value in parse_terms(text):
            layout = f"{term}:0-63" if term in _FIELDS else read_text(self.folder / "format" / term)
            if layout is None:
                raise EncodingError(f"{self.name} has no term {term}")
            index, bits = parse_format(layout)
            if value >> len(bits):
                raise EncodingError(f"{term}={value:#x} is wider than the {len(bits)} bits that {self.name} gives it")
            for place, bit in enumerate(bits):
                configs[index] |= (value >> place & 1) << bit
        return tuple(configs)

    def bytes_per_count(self, event: str) -> float | None:
        try:
            scale = float(read_text(self.folder / "events" / f"{event}.scale") or 1)
            size = scale * _UNIT_BYTES[read_text(self.folder / "events" / f"{event}.unit") or ""]
        except (ValueError, KeyError):
            return None
        return size if 0 < size < 2**30 else None


def list_pmus(root: Path) -> list[Pmu]:
    return [Pmu(name, root / PMU_FOLDER / name) for name in list_names(root / PMU_FOLDER)]
