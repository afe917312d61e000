"""A real backend process, and made-up nodes that report to it over gRPC."""

import threading
import time
import urllib.request

import grpc
import pytest
import yaml

from elbowroom.v1 import reading_pb2, source_pb2, telemetry_pb2, telemetry_pb2_grpc
from elbowroom.v1.identity import derive_uuid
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

    def write_settings(self, settings):
        draft = self.settings_path.with_suffix(".new")
        draft.write_text(settings if isinstance(settings, str) else yaml.safe_dump(settings))
        draft.replace(self.settings_path)

    def start(self):
        options = ["--grpc", self.address, "--http", self.http_address, "--database", self.database]
        command = [*ELBOWROOM, "backend", *options, "--config", self.settings_path, *self.arguments]
        self.process = self.spawn("backend", command)
        wait_for(lambda: self.process.assert_running() or "backend ready" in self.process.log, "the backend")
        return self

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
        stub = telemetry_pb2_grpc.TelemetryServiceStub(self.channel)
        responses = stub.Report(iter(requests), timeout=timeout, wait_for_ready=True)
        return sorted((ack for response in responses for ack in response.acknowledgements), key=lambda a: a.sequence)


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
        stub = telemetry_pb2_grpc.TelemetryServiceStub(self.backend.channel)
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
    """`start_backend(*arguments, database=URL, settings=DICT)` gives a backend that is ready."""
    backends = []

    def start(*arguments, **options):
        backends.append(Backend(spawn, *arguments, **options))
        return backends[-1].start()

    yield start
    for backend in backends:
        backend.channel.close()


@pytest.fixture
def backend(start_backend):
    return start_backend()
