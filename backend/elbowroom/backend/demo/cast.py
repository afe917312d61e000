"""The demo's nodes and what runs on them. Each shows one thing that an operator will meet."""

from typing import NamedTuple

from elbowroom.backend.units import TrafficSource

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0


class Pod(NamedTuple):
    name: str
    cpus: float  # on average
    gibibytes: float
    traffic: float  # GB/s for each busy CPU
    ipc: float  # on a quiet memory bus
    daily: float = 0.0  # how far its use swings in a day, as a share of the average
    bursts: float = 0.0  # and in a few minutes
    socket: int | None = None  # None: spread over all
    borrower: bool = False
    waits_for: str | None = None  # the neighbour whose bursts take its CPUs


class Machine(NamedTuple):
    model: str
    sockets: int
    cpus: int
    threads_per_core: int
    gibibytes: int
    l3_mebibytes: int | None
    bandwidth: int | None  # GB/s, as an operator would state it
    counters: TrafficSource | None = "measured"


class Node(NamedTuple):
    name: str
    machine: Machine
    pods: tuple[Pod, ...]
    outages: tuple[tuple[float, float], ...] = ()  # from and to, in seconds after the demo's start


_SMALL = Machine("Simulated 2-socket server, 32 cores", 2, 64, 2, 256, 96, 140)
_LARGE = Machine("Simulated 2-socket server, 64 cores", 2, 128, 2, 512, 256, 300)
_QUAD = Machine("Simulated 4-socket server, 48 cores", 4, 96, 2, 768, 132, 240)
_ARM = Machine("Simulated Arm server, 48 cores", 1, 48, 1, 192, 32, None, "estimated")
_VIRTUAL = Machine("Simulated virtual machine", 1, 16, 2, 64, None, None, None)


def _shop(scale: float) -> tuple[Pod, ...]:
    return (
        Pod("storefront", 11 * scale, 34 * scale, 1.9, 1.25, daily=0.45),
        Pod("checkout", 6 * scale, 22 * scale, 1.6, 1.4, daily=0.4, socket=0),
        Pod("search", 7 * scale, 41 * scale, 3.1, 0.95, daily=0.3, socket=1),
        Pod("log-shipper", 0.6, 1.2, 0.8, 1.1),
    )


NODES = (
    Node(
        "sim-analytics-1",
        _SMALL,
        (
            Pod("spark-shuffle", 19, 74, 3.9, 0.8, bursts=0.55, socket=0),
            Pod("query-api", 7, 30, 2.2, 1.5, daily=0.1, socket=0, waits_for="spark-shuffle"),
            Pod("column-store", 17, 82, 3.0, 1.0, daily=0.1, socket=1),
            Pod("log-shipper", 0.6, 1.2, 0.8, 1.1),
        ),
    ),
    Node("sim-arm-1", _ARM, (Pod("gateway", 15, 38, 1.3, 1.7, daily=0.3), Pod("auth", 7, 21, 1.1, 1.9, daily=0.3))),
    Node(
        "sim-batch-1",
        _SMALL,
        (
            *_shop(0.7),
            Pod("backfill", 11, 36, 1.7, 1.3, bursts=0.15, borrower=True),
            Pod("report-builder", 7, 24, 1.5, 1.6, bursts=0.1, borrower=True),
        ),
    ),
    Node(
        "sim-ci-1",
        _SMALL,
        (
            Pod("compiler-farm", 37, 88, 1.2, 1.6, daily=0.15, bursts=0.2),
            Pod("test-runner", 17, 52, 1.5, 1.3, daily=0.15, bursts=0.3),
        ),
    ),
    Node(
        "sim-db-1",
        _QUAD,
        (
            Pod("orders-db", 13, 150, 3.9, 0.75, daily=0.2, socket=0),
            Pod("ledger-db", 9, 140, 3.2, 0.85, daily=0.2, socket=1),
            Pod("session-cache", 6, 120, 3.4, 0.7, daily=0.3, socket=2),
            Pod("read-replica", 15, 90, 1.8, 1.1, daily=0.25),
        ),
    ),
    Node("sim-edge-1", _SMALL, _shop(0.9), outages=((-17 * MINUTE, float("inf")),)),
    # Busy cores on a quiet bus, and the reverse: the two that deploy/examples' pods choose between.
    Node("sim-render-1", _LARGE, (Pod("ray-tracer", 58, 84, 0.2, 2.7), Pod("transcoder", 19, 31, 0.5, 2.2))),
    Node("sim-stream-1", _LARGE, (Pod("broker", 11, 96, 8.0, 0.6), Pod("vector-index", 8, 118, 9.0, 0.5))),
    Node("sim-vm-1", _VIRTUAL, (Pod("wiki", 4, 17, 1.5, 1.2, daily=0.4), Pod("mail-relay", 3, 9, 1.2, 1.1))),
    Node("sim-web-1", _SMALL, _shop(1.25)),
    Node(
        "sim-web-2",
        _SMALL,
        _shop(1.0),
        outages=((-3.4 * DAY, -2.9 * DAY), (-9 * HOUR, -7.5 * HOUR), (-38 * MINUTE, -29 * MINUTE)),
    ),
    Node("sim-web-3", _SMALL, (*_shop(0.75), Pod("thumbnailer", 6, 14, 1.4, 1.8, bursts=0.3, borrower=True))),
)
