"""The extender's round trip for 500 of 5,000 nodes, beside one that does nothing and one that asks MySQL.

All are processes of their own, asked in turns over kept connections. Every call has another pod, with other requests,
and another 500 nodes. One node in a hundred has no counters.
"""

import http.client
import json
import random
import statistics
import sys
import tempfile
import time
from urllib.parse import urlsplit

from elbowroom.v1 import telemetry_pb2, telemetry_pb2_grpc
from tests.bench.idle_extenders import start_idle_extender
from tests.support.backend import GIB, Backend, delivery, source
from tests.support.manifests import pod_manifest
from tests.support.mysql import MysqlServer
from tests.support.processes import Processes
from tests.support.scoring import traffic

NODES, CANDIDATES, CALLS, TARGET = 5000, 500, 3000, 1.5


def report_fleet(backend, names, chance):
    """One sample for each node: two sockets, 64 CPUs."""

    def request(index, name):
        sockets = [traffic(chance.uniform(1, 50)) | {"ipc": 1.2} for _ in range(2)] if index % 100 else []
        use = {"cpu_used": chance.uniform(3, 50), "memory_used": chance.uniform(8, 48) * GIB}
        sample = delivery(cpu_capacity=64, cpu_pressure=chance.uniform(0, 0.1), cpu_stolen=0, sockets=sockets, **use)
        return telemetry_pb2.ReportRequest(source=source(name, cpus=64, sockets=2), deliveries=[sample])

    stub = telemetry_pb2_grpc.TelemetryServiceStub(backend.channel)
    responses = stub.Report(iter([request(*each) for each in enumerate(names)]), timeout=120, wait_for_ready=True)
    assert sum(ack.stored for response in responses for ack in response.acknowledgements) == len(names)


def _round_trips(urls, names, calls):
    """Seconds, by extender."""
    connections = {label: http.client.HTTPConnection(urlsplit(url).netloc) for label, url in urls.items()}
    seconds = {label: [] for label in urls}
    for call in range(calls):
        requests = {"cpu": f"{100 + call}m", "memory": f"{128 + call}Mi"}
        pod = pod_manifest(f"p{call}", requests=requests, metadata={"uid": f"{time.time()}"}, owner=("Job", f"j{call}"))
        start = call * 419 % (len(names) - CANDIDATES)
        body = json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names[start : start + CANDIDATES]}).encode()
        for label, connection in connections.items():
            began = time.perf_counter()
            connection.request("POST", "/extender/prioritize", body, {"Content-Type": "application/json"})
            reply = connection.getresponse().read()
            seconds[label].append(time.perf_counter() - began)
            scores = {each["Score"] for each in json.loads(reply)}
            assert max(scores) == 10 and (len(scores) > 3 or label != "elbowroom")
    return seconds


def main():
    names = [f"node-{index:04}" for index in range(NODES)]
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as spawn, MysqlServer() as mysql:
        database = mysql.new_database()
        backend = Backend(spawn, database=database, settings={"stale_after": 3600}).start()
        report_fleet(backend, names, random.Random(0))
        urls = {"does nothing": start_idle_extender(spawn), "elbowroom": backend.url}
        _round_trips(urls, names, 200)
        runs = {"all reporting": _round_trips(urls, names, CALLS)}
        some_unknown = [name if index % 100 != 50 else f"no-agent-{index}" for index, name in enumerate(names)]
        runs["1% without an agent"] = _round_trips(urls, some_unknown, CALLS)
        runs["all reporting"] |= _round_trips({"MySQL for each node": start_idle_extender(spawn, database)}, names, 9)
    print("| nodes | extender | median, ms | p99, ms | median over doing nothing |\n|---|---|---|---|---|")
    ratios = []
    for fleet, seconds in runs.items():
        for label, taken in seconds.items():
            ratio = statistics.median(taken) / statistics.median(seconds["does nothing"])
            p99 = f"{1000 * statistics.quantiles(taken, n=100)[-1]:.2f}" if len(taken) >= 100 else "-"
            print(f"| {fleet} | {label} | {1000 * statistics.median(taken):.3f} | {p99} | {ratio:.2f}x |")
            ratios += [ratio] * (label == "elbowroom")
    sys.exit(f"missed: elbowroom takes over {TARGET}x" if max(ratios) > TARGET else 0)


if __name__ == "__main__":
    main()
