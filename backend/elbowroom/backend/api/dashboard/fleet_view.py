"""The fleet page's data: a short row for each node."""

from importlib.metadata import version
from weakref import WeakKeyDictionary

import msgspec

from elbowroom.backend.api.survey import NodeSummary, survey
from elbowroom.backend.fleet.fleet import Fleet, State
from elbowroom.backend.fleet.system import System
from elbowroom.backend.parts import Parts
from elbowroom.backend.sources import Origin
from elbowroom.backend.units import TrafficSource

_LARGE_FLEET = 500


class Row(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """What is left out was not measured."""

    name: str
    state: State
    origin: Origin | None = None
    age: float | None = None
    hypervisor_uuid: str | None = None
    conflict: bool = False
    victims: int = 0
    score: float | None = None
    stand_ins: tuple[str, ...] = ()
    cpu_used: float | None = None
    cpu_capacity: float | None = None
    memory_used: float | None = None
    memory_capacity: float | None = None
    traffic: float | None = None
    traffic_source: TrafficSource | None = None
    bus_share: float | None = None
    bus_stated: bool = False
    ipc: float | None = None
    offer_millicores: int | None = None
    offer_bytes: int | None = None


def row(fleet: Fleet, summary: NodeSummary, victims: int) -> Row:
    system, reading, bus = summary.system, summary.reading, summary.bus
    return Row(
        name=summary.name,
        state=summary.state,
        origin=summary.origin,
        age=summary.age,
        hypervisor_uuid=system.uuid if system and summary.hypervisor else None,
        conflict=bool(system and fleet.conflicts(system)),
        victims=victims,
        score=summary.score,
        stand_ins=summary.stand_ins,
        cpu_used=reading.cpu_used,
        cpu_capacity=reading.cpu_capacity,
        memory_used=reading.memory_used,
        memory_capacity=reading.memory_capacity,
        traffic=bus.traffic,
        traffic_source=bus.source,
        bus_share=bus.share,
        bus_stated=bus.capacity_stated,
        ipc=bus.ipc,
        offer_millicores=summary.offer_millicores,
        offer_bytes=summary.offer_bytes,
    )


class FleetView:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._version = parts, version("elbowroom")
        # Their number as of a reading of the pods, because finding them is costly.
        self._victims = WeakKeyDictionary[System, tuple[float, int]]()

    def refresh_seconds(self) -> float:
        return 2.0 if len(self._parts.fleet.systems) < _LARGE_FLEET else 8.0

    async def as_json(self) -> bytes:
        parts, encode = self._parts, msgspec.json.encode
        rows = [encode(row(parts.fleet, each, self._count_victims(each))) async for each in survey(parts)]
        cluster = parts.fleet.cluster
        return encode(
            {
                "version": self._version,
                "refresh": self.refresh_seconds(),
                "settings_problem": parts.settings.problem,
                "watch_lost": cluster.watched and not cluster.synced,
                "nodes": msgspec.Raw(b"[%s]" % b",".join(rows)),
            }
        )

    def _count_victims(self, summary: NodeSummary) -> int:
        system = summary.system
        if system is None or summary.hypervisor or summary.state != "fresh":
            return 0
        counted = self._victims.get(system)
        if counted is None or counted[0] != system.pods_observed_at:
            counted = self._victims[system] = system.pods_observed_at, len(self._parts.neighbours.findings(system.name))
        return counted[1]
