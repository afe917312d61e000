"""A real backend, as one process or with its roles apart, driven through its ports by made-up nodes."""

import threading
import time
import urllib.request

import grpc
import pytest
import yaml

from elbowroom.v1 import reading_pb2, source_pb2, telemetry_pb2, telemetry_pb2_grpc
from elbowroom.v1.fleet_pb2 import ListNodesRequest
from elbowroom.v1.fleet_pb2_grpc import FleetServiceStub
from elbowroom.v1.identity import derive_uuid
from tests.support.mysql import sql
from tests.support.processes import ELBOWROOM, cli_json, free_port, run_cli, wait_for

GIB = 2**30


def source(name, uuid=None, cpus=16, sockets=1, memory=64 * GIB, **fields):
    topology = source_pb2.Topology(
        logical_cpus=cpus, cores=cpus, sockets=sockets, memory_bytes=memory, l3_bytes=32 * 2**20, cpu_model="Test CPU"
    )
    return source_pb2.Source(system_uuid=uuid or derive_uuid("test", name), node_name=name, topology=topology, **fields)


def delivery(age=0.0, at=None, duration=5.0, sockets=(), pods=None, backlog=False, **machine):
    """A sample taken `age` seconds ago. `sockets` and `pods` are lists of dicts, and the rest is the machine."""
    machine = {"cpu_capacity": 16, "cpu_used": 4, "memory_capacity": 64 * GIB, "memory_used": 16 * GIB} | machine
    sample = reading_pb2.Sample(
        duration=duration,
        machine=machine,
        sockets=[{"socket": index} | reading for index, reading in enumerate(sockets)],
        pods=None if pods is None else {"duration": duration, "readings": pods},
    )
    sample.time.FromMicroseconds(round(1e6 * (time.time() - (age or 0) if at is None else at)))
    return telemetry_pb2.Delivery(sample=sample, age=age, backlog=backlog)


class Backend:
    """`elbowroom backend` on free ports. It can be killed and started again on the same ones."""

    def __init__(self, spawn, *arguments, database=None, settings=None):
        self.spawn, self.arguments = spawn, arguments
        self.address, self.http_address = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.http_address}"
        stem = spawn.folder / f"backend-{self.address.rpartition(':')[2]}"
        self.database = database or f"sqlite:///{stem}.db"
        self.settings_path = stem.with_suffix(".yaml")
        self.write_settings(settings or {})
        self.channel = grpc.insecure_channel(self.address, [("grpc.max_reconnect_backoff_ms", 200)])
        self.ingest = self  # what agents report to

    def write_settings(self, settings):
        draft = self.settings_path.with_suffix(".new")
        draft.write_text(settings if isinstance(settings, str) else yaml.safe_dump(settings))
        draft.replace(self.settings_path)

    def start(self, wait=True):
        options = ["--grpc", self.address, "--http", self.http_address, "--database", self.database]
        command = [*ELBOWROOM, "backend", *options, "--config", self.settings_path, *self.arguments]
        self.process = self.spawn("backend", command)
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        wait_for(lambda: self.process.assert_running() or "backend ready" in self.process.log, "the backend")
        return self

    def close(self):
        self.channel.close()

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=30) as response:
            return response.read().decode()

    def metric(self, series):
        """The value of a series, written as /metrics does, or None."""
        lines = (line.rpartition(" ") for line in self.get("/metrics").splitlines())
        return next((float(value) for name, _, value in lines if name == series), None)

    def cli(self, *arguments, **options):
        return run_cli(*arguments, "--backend", self.address, **options)

    def json(self, *arguments, **options):
        return cli_json(*arguments, "--backend", self.address, **options)

    def report(self, who, *deliveries, timeout=60):
        """Sends samples as `who`, a name or a Source, and returns their acknowledgements in order."""
        for sequence, item in enumerate(deliveries):
            item.sequence = sequence
        who = source(who) if isinstance(who, str) else who
        requests = [
            telemetry_pb2.ReportRequest(source=who, deliveries=deliveries[start : start + 500])
            for start in range(0, len(deliveries), 500)
        ]
        stub = telemetry_pb2_grpc.TelemetryServiceStub(self.ingest.channel)
        responses = stub.Report(iter(requests), timeout=timeout, wait_for_ready=True)
        return sorted((ack for response in responses for ack in response.acknowledgements), key=lambda a: a.sequence)


class Together:
    """Several processes, handled as one."""

    def __init__(self, backends):
        self._backends = backends

    @property
    def log(self):
        return "".join(each.process.log for each in self._backends)

    def __getattr__(self, name):
        return lambda *arguments: max(getattr(each.process, name)(*arguments) or 0 for each in self._backends)


class Roles(Backend):
    """A core, ingest processes and a maintenance process, with the interface of one backend, which is the core's.

    `link` holds further flags for the ingest processes, and the other arguments go to every role.
    """

    def __init__(self, spawn, *arguments, ingests=1, link=(), **options):
        self.core = core = Backend(spawn, "--role", "core", *arguments, **options)
        vars(self).update(vars(core))
        options["database"], link = core.database, ("--core", core.address, *link)
        self.ingests = [Backend(spawn, "--role", "ingest", *link, *arguments, **options) for _ in range(ingests)]
        self.maintenance = Backend(spawn, "--role", "maintenance", *arguments, **options)
        self.members = [core, *self.ingests, self.maintenance]
        self.ingest, self.process = self.ingests[0], Together(self.members)
        for member in self.members:
            member.settings_path = core.settings_path

    def start(self):
        for member in self.members:
            member.start(wait=False)
        for member in self.members:
            member.wait_until_ready()
        wait_for(lambda: all(each.metric("elbowroom_core_links") for each in self.ingests), "the links")
        return self

    def close(self):
        for member in self.members:
            member.close()

    def metric(self, series):
        values = [value for member in self.members if (value := member.metric(series)) is not None]
        return sum(values) if values else None

    def report(self, *arguments, **options):
        """Also waits until the core shows what is stored, which a single process does before it acknowledges."""
        acknowledgements = super().report(*arguments, **options)
        speakers = "SELECT uuid, time FROM systems JOIN latest_samples ON system_id = id"
        speakers += " WHERE id IN (SELECT system_id FROM nodes) OR NOT is_node"

        def shown():
            nodes = FleetServiceStub(self.channel).ListNodes(ListNodesRequest(), wait_for_ready=True).nodes
            return {(node.system_uuid, node.time.ToDatetime()) for node in nodes if node.HasField("time")}

        wait_for(lambda: shown() >= set(map(tuple, sql(self.database, speakers))), "the core to catch up")
        return acknowledgements


class Reporter:
    """Keeps nodes fresh from a thread. `nodes` maps a name to `delivery`'s arguments, and may be changed meanwhile."""

    def __init__(self, backend, nodes, interval=0.5, sources=None):
        self.backend, self.nodes, self.interval, self.sources = backend, nodes, interval, sources or {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def _requests(self):
        for name, fields in list(self.nodes.items()):
            yield telemetry_pb2.ReportRequest(
                source=self.sources.get(name, source(name)), deliveries=[delivery(**fields)]
            )

    def _send(self, timeout):
        stub = telemetry_pb2_grpc.TelemetryServiceStub(self.backend.ingest.channel)
        list(stub.Report(self._requests(), timeout=timeout, wait_for_ready=True))

    def _run(self):
        while not self._stop.wait(self.interval):
            try:
                self._send(timeout=2)
            except grpc.RpcError:
                continue  # tests take the backend and its database away

    def __enter__(self):
        self._send(timeout=60)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()


@pytest.fixture
def start_backend(spawn):
    """`start_backend(*arguments, database=URL, settings=DICT)` gives a backend that is ready. `shape` may be Roles."""
    backends = []

    def start(*arguments, shape=Backend, **options):
        backends.append(shape(spawn, *arguments, **options))
        return backends[-1].start()

    yield start
    for backend in backends:
        backend.close()


@pytest.fixture(params=[Backend, Roles], ids=["one process", "roles apart"])
def shape(request):
    """For a test of what must hold however the backend is run."""
    return request.param


@pytest.fixture
def backend(start_backend):
    return start_backend()
