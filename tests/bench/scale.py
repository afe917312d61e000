"""One backend and MySQL under 5,000 two-socket nodes at 5 s and 150,000 pods, beside a bare gRPC server.

Meanwhile the extender is asked 50 times a second, /metrics is scraped every 30 s, retention expires as many samples
as arrive, and the watch of a real API server has to list every pod anew. Another run has TLS and node-bound tokens
in place of that list.
"""

import argparse
import asyncio
import concurrent.futures
import http.client
import json
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from elbowroom.backend.ingest.validation import decode_source
from elbowroom.backend.store import systems
from elbowroom.backend.store.database import Database
from tests.bench import large_cluster, seeded_history
from tests.bench.simulated_agents import INTERVAL, node_name, source_of
from tests.support.backend import Backend
from tests.support.certificates import Authority
from tests.support.kubernetes import ControlPlane
from tests.support.manifests import pod_manifest
from tests.support.mysql import MysqlServer, sql
from tests.support.processes import Processes, free_port, wait_for

PODS_A_NODE, CANDIDATES, CALLS_A_SECOND, SCRAPE_SECONDS = 30, 500, 50, 30
BARE_SECONDS = 60  # the agents' counts are up to half a second old, which would tell on a short run
NICE_FOR_SAMPLES, NICE_FOR_LISTS = 8, 19  # a list takes all the CPU that it can get, and must not starve MySQL
LISTED = "listed {} pods"


class Agents:
    def __init__(self, spawn, address, nodes, *files):
        self._status = spawn.folder / f"agents-{free_port()}.json"
        arguments = [address, nodes, PODS_A_NODE, self._status, *files]
        self.process = spawn("agents", [sys.executable, "-m", "tests.bench.simulated_agents", *arguments])
        wait_for(lambda: self.counts()["connected"] == nodes, "agents to connect", 300, ignore=FileNotFoundError)
        large_cluster.in_background(self.process.pid, NICE_FOR_SAMPLES)
        self._nodes = nodes
        self.settle()

    def settle(self):
        wait_for(lambda: self.unanswered() < 1.2 * self._nodes, "what was sent so far to be stored", 300)

    def counts(self):
        self.process.assert_running()
        return json.loads(self._status.read_text())

    def unanswered(self):
        counts = self.counts()
        return counts["sent"] - counts["stored"]

    def stop(self):
        assert self.process.terminate(timeout=120) == 0, self.process.log[-3000:]
        return json.loads(self._status.read_text())


class Meter:
    """A server's CPU time against the samples that it has acknowledged."""

    def __init__(self, pid, agents):
        self._process, self._agents = psutil.Process(pid), agents
        self._start = self._read()

    def _read(self):
        cpu = [sum(each.cpu_times()[:2]) for each in (self._process, psutil.Process(self._agents.process.pid))]
        return *cpu, psutil.cpu_times().steal, self._agents.counts()["stored"], time.monotonic()

    def result(self):
        cpu, load, stolen, samples, seconds = (now - then for now, then in zip(self._read(), self._start, strict=True))
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        cores = {"cores": cpu / seconds, "load": load / seconds, "stolen": stolen / seconds}
        return cores | {"us": 1e6 * cpu / samples, "rate": samples / seconds, "mib": peak}


def ask_extender(backend, nodes, stop):
    """(when, milliseconds) of each call, made on one connection as a scheduler would."""
    chance, calls = random.Random(1), []
    names = [node_name(node) for node in range(nodes)]
    connection = http.client.HTTPConnection(backend.http_address)
    while not stop.wait(chance.uniform(0.8, 1.05) / CALLS_A_SECOND):
        pod = pod_manifest(f"p{len(calls)}", requests={"cpu": f"{chance.randrange(100, 2000)}m", "memory": "1Gi"})
        body = json.dumps({"Pod": pod, "NodeNames": chance.sample(names, min(nodes, CANDIDATES))}).encode()
        began = time.monotonic()
        connection.request("POST", "/extender/prioritize", body, {"Content-Type": "application/json"})
        answer = connection.getresponse().read()
        calls.append((began, 1000 * (time.monotonic() - began)))
        assert answer.count(b"Score") == min(nodes, CANDIDATES)
    return calls


def scrape(backend, stop):
    spans = []
    while not stop.wait(SCRAPE_SECONDS):
        began = time.monotonic()
        assert "elbowroom_" in backend.get("/metrics")
        spans.append((began - 1 / CALLS_A_SECOND, time.monotonic() + 1 / CALLS_A_SECOND))
    return spans


def run_bare(spawn, nodes, seconds):
    address = f"127.0.0.1:{free_port()}"
    server = spawn("bare", [sys.executable, "-m", "tests.bench.bare_server", address])
    agents = Agents(spawn, address, nodes)
    time.sleep(2 * INTERVAL)
    meter = Meter(server.pid, agents)
    time.sleep(seconds)
    result = meter.result()
    agents.stop()
    server.kill()
    return result


def secured(plane, folder, nodes):
    """The backend's flags and the agents' files for TLS, with a token bound to each node."""
    authority = Authority(folder)
    cert, key = authority.issue()
    tokens = [
        plane.token_for(
            "elbowroom",
            "agent",
            audiences=["elbowroom"],
            boundObjectRef={"kind": "Node", "apiVersion": "v1", "name": node_name(node)},
        )
        for node in range(nodes)
    ]
    (folder / "tokens").write_text("\n".join(tokens))
    flags = ["--grpc-tls-cert", cert, "--grpc-tls-key", key, "--agent-service-account", "elbowroom/agent"]
    return flags, [authority.path, folder / "tokens"]


def register(url, nodes):
    """Beforehand, as in a fleet that is not on its first day."""

    def add(connection):
        for node in range(nodes):
            systems.register(connection, decode_source(source_of(node)), time.time(), 60, lambda name: True)

    database = Database(url)
    asyncio.run(database.run(add))
    database.close()


def run_backend(spawn, plane, url, nodes, seconds, flags=(), files=()):
    options = ["--kubeconfig", plane.backend_kubeconfig, "--log-level", "debug", *flags]
    register(url, nodes)
    backend, listed = Backend(spawn, *options, database=url).start(), LISTED.format(nodes * PODS_A_NODE)
    print(f"backend {backend.process.pid}, log {backend.process.log_path}", file=sys.stderr)
    wait_for(lambda: listed in backend.process.log, "the first list of pods", 600)
    agents = Agents(spawn, backend.address, nodes, *files)
    seeded = seeded_history.seed(url, nodes // 4, round(4 * seconds / INTERVAL), hours_back=20)
    old = "SELECT 1 FROM samples WHERE system_id = :last AND observed_at < UTC_TIMESTAMP() - INTERVAL 19 HOUR LIMIT 1"
    last = sql(url, "SELECT id FROM systems ORDER BY id LIMIT 1 OFFSET :n", n=nodes // 4 - 1)[0][0]

    agents.settle()
    time.sleep(2 * INTERVAL)
    print("measuring", file=sys.stderr)
    stop, spans, waiting = threading.Event(), {}, []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        meter, began = Meter(backend.process.pid, agents), time.monotonic()
        calls, scrapes = pool.submit(ask_extender, backend, nodes, stop), pool.submit(scrape, backend, stop)
        backend.write_settings({"retention": {"samples_hours": 12}})
        spans["retention"], expired, relist = [began, None], False, not flags
        try:
            while (now := time.monotonic()) < began + seconds or (relist and not spans.get("list", [0, 0])[1]):
                assert now < began + seconds + 600, "the pods were never listed anew"
                waiting.append(agents.unanswered())
                if relist and not expired and now > began + seconds / 20:
                    large_cluster.expire_watches(plane)
                    for process in (plane.etcd, plane.api):
                        large_cluster.in_background(process.pid, NICE_FOR_LISTS)
                    expired = True
                if "list" not in spans and "watch of pods has expired" in backend.process.log:
                    spans["list"] = [now - 1, None]
                if "list" in spans and not spans["list"][1] and backend.process.log.count(listed) > 1:
                    spans["list"][1] = now
                if not spans["retention"][1] and not sql(url, old, last=last):
                    spans["retention"][1] = now
                time.sleep(1)
            result = meter.result()
            print(result, spans, file=sys.stderr)
        finally:
            stop.set()
    counts = agents.stop()
    [(rows,)] = sql(url, "SELECT COUNT(*) FROM samples WHERE observed_at > UTC_TIMESTAMP() - INTERVAL 10 HOUR")
    [(left,)] = sql(url, "SELECT COUNT(*) FROM samples WHERE observed_at < UTC_TIMESTAMP() - INTERVAL 10 HOUR")
    backend.process.terminate()

    def p99(*periods):
        inside = [ms for at, ms in calls.result() if any(start <= at <= (end or now) for start, end in periods)]
        return statistics.quantiles(inside, n=100, method="inclusive")[98]

    if relist:
        result |= {"p99 list": p99(spans["list"]), "list seconds": spans["list"][1] - spans["list"][0]}
    tenth = len(waiting) // 10
    return result | {
        "seconds": now - began,
        "lost": counts["sent"] - rows,
        "deferred": counts["deferred"],
        "failed streams": counts["failed streams"],
        "early": statistics.median(waiting[:tenth]),
        "late": statistics.median(waiting[-tenth:]),
        "most": max(waiting),
        "expired": (seeded - left) / ((spans["retention"][1] or now) - began),
        "p50": statistics.median(ms for _, ms in calls.result()),
        "p99": p99((began, now)),
        "p99 retention": p99(spans["retention"]),
        "p99 scrape": p99(*scrapes.result()),
    }


def _cell(run, key, form):
    return format(run[key], form) if key in run else ""


def report(bare, runs, nodes):
    for name, run in runs.items():
        run["ratio"], run["mib limit"] = run["us"] / bare["us"], 1024 if name == "TLS" else 800
    rows = [
        ("seconds measured", "seconds", ".0f", None),
        ("samples a second", "rate", ".0f", None),
        ("samples lost", "lost", "d", lambda run: run["lost"] == 0),
        ("samples deferred and sent again, start-up included", "deferred", "d", None),
        ("streams that had to be opened again, likewise", "failed streams", "d", None),
        ("unacknowledged, at the start", "early", ".0f", None),
        ("unacknowledged, at the end", "late", ".0f", lambda run: run["late"] <= run["early"] + nodes / INTERVAL),
        ("unacknowledged, at most", "most", "d", None),
        ("cores (0.7)", "cores", ".2f", lambda run: run["cores"] <= 0.7),
        ("peak MiB (800; 1,024 with TLS)", "mib", ".0f", lambda run: run["mib"] <= run["mib limit"]),
        ("CPU us a sample, all work included", "us", ".0f", None),
        ("that, to the bare server's (3)", "ratio", ".2f", lambda run: run["ratio"] <= 3),
        ("extender p50, ms", "p50", ".1f", None),
        *(
            (f"extender p99{during}, ms (20)", key, ".1f", lambda run, key=key: run[key] < 20)
            for key, during in (
                ("p99", ""),
                ("p99 retention", " during retention"),
                ("p99 list", " while pods are listed anew"),
                ("p99 scrape", " during scrapes"),
            )
        ),
        ("seconds to list pods anew", "list seconds", ".0f", None),
        ("samples expired a second, while any are due", "expired", ".0f", None),
        ("cores of the load generator", "load", ".2f", None),
        ("cores that the hypervisor withheld", "stolen", ".2f", None),
    ]
    print(f"| {nodes} nodes, {nodes * PODS_A_NODE} pods (target) | bare server | {' | '.join(runs)} |")
    print("|---" * (2 + len(runs)) + "|")
    missed = False
    for label, key, form, holds in rows:
        marks = ["" if holds is None or key not in run or holds(run) else " MISSED" for run in runs.values()]
        cells = [_cell(run, key, form) + mark for run, mark in zip(runs.values(), marks, strict=True)]
        print(f"| {label} | {_cell(bare, key, form)} | {' | '.join(cells)} |")
        missed = missed or any(marks)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--runs", nargs="+", default=["plain", "TLS"], choices=["plain", "TLS"])
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as spawn:
        bare, runs = run_bare(spawn, options.nodes, BARE_SECONDS), {}
        with (
            ControlPlane(Path(folder) / "kubernetes", *large_cluster.API_FLAGS) as plane,
            MysqlServer("--innodb-buffer-pool-size=2G") as mysql,
        ):
            large_cluster.populate(plane, options.nodes, PODS_A_NODE)
            for process in (plane.etcd, plane.api, mysql.process):
                large_cluster.in_background(process.pid, NICE_FOR_SAMPLES)
            for name in sorted(options.runs):  # TLS first: its tokens are reviewed by an API server that is not starved
                extra = secured(plane, Path(folder), options.nodes) if name == "TLS" else ()
                runs[name] = run_backend(spawn, plane, mysql.new_database(), options.nodes, options.seconds, *extra)
                print(name, runs[name], "bare", bare, file=sys.stderr)
    sys.exit(report(bare, runs, options.nodes))


if __name__ == "__main__":
    main()
