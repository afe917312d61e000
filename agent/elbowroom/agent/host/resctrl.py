"""Memory traffic from resctrl's bandwidth monitor (Documentation/arch/x86/resctrl.rst). It uses no PMU counter."""

from pathlib import Path

from elbowroom.agent.host.files import KernelFile, list_names, number_after
from elbowroom.agent.host.topology import Topology
from elbowroom.v1.limits import MAX_SOCKET_BYTES_PER_SECOND


class Resctrl:
    def __init__(self, root: Path, topology: Topology) -> None:
        self._folder = root / "sys/fs/resctrl"
        socket_of = topology.socket_by_cpu()
        self._socket_by_l3 = {cache.id: socket_of.get(cache.cpu) for cache in topology.l3_caches}
        self._only_socket = 0 if len(topology.sockets) == 1 else None
        self._counts = self._read_counts()

    @property
    def available(self) -> bool:
        return any(count is not None for count in self._counts.values())

    def read(self, elapsed: float) -> dict[int | None, float | None]:
        """Bytes a second by socket. The key None holds the caches whose socket is not known."""
        before, self._counts = self._counts, self._read_counts()
        rates: dict[int | None, float | None] = {}
        for key, count in self._counts.items():
            socket = self._socket_by_l3.get(key[1], self._only_socket)
            previous, total = before.get(key), rates.get(socket, 0.0)
            if count is None or previous is None or count < previous or total is None:
                rates[socket] = None
            else:
                total += (count - previous) / elapsed
                rates[socket] = total if total <= MAX_SOCKET_BYTES_PER_SECOND else None
        return rates

    def _read_counts(self) -> dict[tuple[str, int], int | None]:
        """By control group and L3. The top folder counts only the tasks that are in no other control group.

        A control group includes its monitor groups, and an L3 its sub-NUMA clusters, so neither is added.
        """
        counts = {}
        for group in ["", *list_names(self._folder)]:
            for name in list_names(self._folder / group / "mon_data"):
                l3 = name.removeprefix("mon_L3_")
                if l3.isascii() and l3.isdigit():
                    file = KernelFile(self._folder / group / "mon_data" / name / "mbm_total_bytes", keep=False)
                    counts[group, int(l3)] = number_after(file.read(), b"")  # it may read "Unavailable"
        return counts
