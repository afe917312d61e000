"""Wires the backend together, starts it and stops it."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client import CollectorRegistry

from elbowroom.backend.api.dashboard import Dashboard
from elbowroom.backend.api.extender import Extender
from elbowroom.backend.api.fleet_service import FleetService
from elbowroom.backend.api.grpc_server import Service, start_grpc
from elbowroom.backend.api.http_server import start_http
from elbowroom.backend.api.metrics import Metrics
from elbowroom.backend.api.oversubscription_service import OversubscriptionService
from elbowroom.backend.api.scoring_service import ScoringService
from elbowroom.backend.api.telemetry_service import TelemetryService
from elbowroom.backend.api.volcano import Volcano
from elbowroom.backend.api.watcher import Watcher
from elbowroom.backend.fleet.cluster import Cluster
from elbowroom.backend.fleet.fleet import Fleet
from elbowroom.backend.fleet.neighbours import Neighbours
from elbowroom.backend.fleet.placements import Placements
from elbowroom.backend.fleet.workloads import Workloads
from elbowroom.backend.ingest.intake import Intake
from elbowroom.backend.ingest.registrar import Registrar
from elbowroom.backend.ingest.writer import Writer
from elbowroom.backend.kube.client import connect
from elbowroom.backend.kube.controller.loop import Controller
from elbowroom.backend.kube.lease import Lease
from elbowroom.backend.kube.watch import Watch
from elbowroom.backend.leadership import Alone, Leadership
from elbowroom.backend.oversubscription.lender import Lender
from elbowroom.backend.parts import Parts
from elbowroom.backend.scoring.pipeline import Pipeline
from elbowroom.backend.security.guard import Guard
from elbowroom.backend.security.listener import check_ports
from elbowroom.backend.security.options import SecurityOptions
from elbowroom.backend.settings import SettingsFile
from elbowroom.backend.store.database import Database, StoreUnavailableError
from elbowroom.backend.upkeep.offers import OfferKeeper
from elbowroom.backend.upkeep.replica import Replica
from elbowroom.backend.upkeep.retention import Retention
from elbowroom.backend.upkeep.workloads import WorkloadKeeper
from elbowroom.v1.errors import ElbowroomError

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[object]]

_STOP_SECONDS = 0.8  # for each of the steps of stopping, which together must fit in 5 s


@dataclass(frozen=True, slots=True)
class Options:
    database: str = field(repr=False)
    database_password_file: Path | None = None
    grpc: str = "127.0.0.1:9740"
    http: str = "127.0.0.1:9741"
    config: Path | None = None
    kubeconfig: Path | None = None
    in_cluster: bool = False
    lease: tuple[str, str] | None = None  # namespace and name
    security: SecurityOptions = field(default_factory=SecurityOptions)


@dataclass(frozen=True, slots=True)
class Backend:
    parts: Parts
    grpc_address: str
    http_url: str


def serve(options: Options, companion: Callable[[Backend], Awaitable[None]] | None = None) -> None:
    """Runs a backend until SIGTERM or SIGINT. `companion` runs beside it, and stops it by returning or raising."""
    # A full collection of a large fleet takes half a second, which a scheduler would wait out. Cycles are rare here.
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)  # how long the store's threads may keep the event loop waiting

    async def main() -> None:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with contextlib.suppress(asyncio.CancelledError):
            async with running(options) as backend:
                gc.freeze()
                await (companion(backend) if companion else asyncio.Event().wait())

    asyncio.run(main())


@contextlib.asynccontextmanager
async def running(options: Options, clock: Callable[[], float] = time.time) -> AsyncIterator[Backend]:
    settings, registry = SettingsFile(options.config), CollectorRegistry()
    database = Database(options.database, options.database_password_file)
    client = connect(options.kubeconfig) if options.kubeconfig or options.in_cluster else None
    if options.lease and client is None:
        raise ElbowroomError("--lease needs an API server; add --in-cluster or --kubeconfig")
    lease = Lease(client, *options.lease) if client and options.lease else None
    leadership: Leadership = lease or Alone()

    cluster = Cluster(watched=client is not None)
    fleet = Fleet(cluster)
    workloads = Workloads(fleet)
    neighbours = Neighbours(fleet, workloads, clock)
    placements = Placements(fleet, workloads, clock)
    pipeline = Pipeline(fleet, workloads, placements, lambda: settings.current.scoring, clock)
    lender = Lender(fleet, placements, lambda: settings.current.oversubscription, leadership, clock)
    parts = Parts(fleet, workloads, neighbours, pipeline, lender, database, settings, leadership, registry, clock)

    def apply_settings() -> None:
        current = settings.current
        cluster.offer_resources, workloads.settings = current.oversubscription.resource_names, current.workloads
        fleet.configure(current.stale_after, current.nodes)

    apply_settings()
    guard = Guard(options.security, client, cluster, registry)
    check_ports(options.grpc, options.http, options.security)
    writer = Writer(database, Registrar(fleet, database, clock), registry, clock)
    replica = Replica(fleet, database, writer.id, clock)
    offers = OfferKeeper(lender, database, leadership, clock)
    profiles = WorkloadKeeper(workloads, database, leadership, clock)
    retention = Retention(database, lambda: settings.current.retention, leadership, clock, lambda: fleet.stale_after)
    loops: list[Step] = [writer.run, replica.run, offers.run, profiles.run, retention.run]
    loops.append(lambda: settings.follow(apply_settings))
    if client:
        actions = lambda: settings.current.controller  # noqa: E731
        controller = Controller(
            client, fleet, lender, pipeline, neighbours, database, actions, leadership, registry, clock
        )
        loops += [Watch(client, cluster).run, controller.run, *([lease.run] if lease else [])]

    services: list[Service] = [
        TelemetryService(Intake(fleet, writer, registry), guard, registry, clock),
        ScoringService(pipeline),
        OversubscriptionService(lender),
        FleetService(fleet, workloads, neighbours, database, clock),
    ]
    schedulers = (Extender(pipeline, registry), Volcano(pipeline, registry), Watcher(fleet, clock))
    routes = [route for site in (*schedulers, Metrics(parts), Dashboard(parts)) for route in site.routes()]

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(database.close)
        await _restore(database.upgrade, replica.poll, offers.restore, profiles.restore)
        tasks = [asyncio.create_task(_keep_running(loop)) for loop in loops]
        stack.push_async_callback(_briefly, lambda: _cancel(tasks))
        stack.push_async_callback(_briefly, profiles.save)
        stack.push_async_callback(_briefly, writer.drain)
        grpc_server = await start_grpc(options.grpc, services, guard)
        stack.push_async_callback(grpc_server.stop)
        http_server = await start_http(options.http, routes, guard)
        stack.push_async_callback(http_server.stop)
        url = f"http{'s' if options.security.http_tls_cert else ''}://{http_server.address}"
        log.info("backend ready: gRPC on %s, %s, database %s", grpc_server.address, url, database.description)
        yield Backend(parts, grpc_server.address, url)


async def _restore(*steps: Step) -> None:
    """A database that is away must not keep the scheduler waiting: the loops catch up when it is back."""
    try:
        for step in steps:
            await step()
    except StoreUnavailableError as error:
        log.warning("starting from memory alone, and trying again meanwhile: %s", error)


async def _keep_running(loop: Step) -> None:
    while True:
        try:
            await loop()
            return
        except Exception:
            log.exception("a background task failed, and will be started again")
            await asyncio.sleep(1)


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _briefly(step: Step) -> None:
    with contextlib.suppress(TimeoutError, ElbowroomError):
        await asyncio.wait_for(step(), _STOP_SECONDS)
