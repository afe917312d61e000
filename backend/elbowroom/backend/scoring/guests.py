"""Nodes that are VMs, by the host that they name. They share its sockets, and so what is placed on any of them."""

from collections.abc import Iterable, Mapping

from elbowroom.backend.fleet.facts import NodeFacts
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.placements import NO_LOAD, Load
from elbowroom.backend.fleet.system import System

_SHARED = Load._fields.index("traffic")


class Guests:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._hosts: dict[str, str] = {}  # by guest
        self.by_host: dict[str, dict[str, tuple[int, ...]]] = {}  # each guest's sockets, empty for all

    def state(self, name: str, facts: NodeFacts) -> set[str]:
        """Files a node under its host, if it has one. Returns it with its siblings, old and new."""
        touched = {*self.siblings(name)}
        if before := self._hosts.pop(name, None):
            del self.by_host[before][name]
            if not self.by_host[before]:
                del self.by_host[before]
        if facts.host_uuid is not None:
            self._hosts[name] = facts.host_uuid
            self.by_host.setdefault(facts.host_uuid, {})[name] = facts.host_sockets
        return touched.union(self.siblings(name))

    def siblings(self, name: str) -> Iterable[str]:
        """The node and the other guests of its host."""
        return self.by_host[self._hosts[name]] if name in self._hosts else (name,)

    def load(self, name: str, loads: Mapping[str, Load[float]]) -> Load[float]:
        """A node's own load, with what its siblings add to the worst of its sockets."""
        own = loads.get(name, NO_LOAD)
        if name not in self._hosts:
            return own
        family = self.by_host[self._hosts[name]]
        every = _all_sockets(self._fleet.find(self._hosts[name]), family)
        placed = [(sockets or every, loads[guest]) for guest, sockets in family.items() if guest in loads]
        mine = family[name] or every
        shared = [
            len(mine) * max(sum(load[field] / len(on) for on, load in placed if socket in on) for socket in mine)
            for field in range(_SHARED, len(own))
        ]
        return Load(*own[:_SHARED], *shared)


def _all_sockets(host: System | None, family: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    reported = len(host.socket_averages) if host else 0
    return tuple(range(max(reported, 1, *(max(sockets) + 1 for sockets in family.values() if sockets))))
