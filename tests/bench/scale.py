"""The backend and MySQL under 5,000 two-socket nodes at 5 s and 150,000 changing pods, beside a bare gRPC server.

Agents use TLS and node-bound tokens. In the main window the extender is asked 50 times a second and /metrics is scraped
every 30 s. First the watch has to list every pod anew, because the core was cut off from the API server for longer than
that keeps events. Then retention has as many samples to expire as arrive in the whole window. The two come in turn,
because a list alone takes all the CPU that this machine has to spare.
"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import json
import math
import resource
import secrets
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
from tests.bench import seeded_history
from tests.bench.idle_extenders import start_idle_extender
from tests.bench.large_cluster import LargeCluster, in_background
from tests.bench.simulated_agents import INTERVAL, node_name, source_of
from tests.support.backend import Backend
from tests.support.certificates import Authority, replace
from tests.support.forwarder import Forwarder
from tests.support.kubernetes import ControlPlane
from tests.support.mysql import MysqlServer, sql
from tests.support.processes import Processes, free_port, wait_for

SCRAPE_SECONDS = 30
SHORT_SECONDS = 40  # the agents' counts are up to half a second old, which would tell on a shorter run
CUT_OFF_SECONDS = 150  # the API server keeps 75 s of events, in a buffer that is up to twice as large as they need
SETTLING_SECONDS, LIST_SECONDS, EXPIRY_SECONDS = 90, 330, 180  # the longest that each is waited for
EXPIRED_AT_ONCE = 240  # samples of one system: the 20 minutes that retention lets gather
NICE_FOR_SAMPLES, NICE_FOR_LISTS = 8, 19  # a list takes all the CPU that it can get, and must not starve MySQL


class Agents:
    def __init__(self, spawn, address, nodes, *arguments):
        self._status, self._nodes = spawn.folder / f"agents-{free_port()}.json", nodes
        command = [sys.executable, "-m", "tests.bench.simulated_agents", address, nodes, self._status, *arguments]
        self.process = spawn("agents", command)
        wait_for(lambda: self.counts()["connected"] == nodes, "agents to connect", 300, ignore=FileNotFoundError)
        in_background(self.process.pid, NICE_FOR_SAMPLES)
        self.settle()

    def settle(self):
        """A backend that cannot keep up never settles. It is measured all the same, and its backlog shows it."""
        until = time.monotonic() + SETTLING_SECONDS
        while self.unanswered() >= self._nodes / INTERVAL and time.monotonic() < until:
            time.sleep(0.5)
        note("unacknowledged:", self.unanswered())
        time.sleep(INTERVAL)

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
    """The cores that each of some named processes uses, and the samples acknowledged a second."""

    def __init__(self, agents, **processes):
        self._agents = agents
        self._processes = {
            name: psutil.Process(each.pid) for name, each in (processes | {"load": agents.process}).items()
        }
        self._start = self._read()

    def _read(self):
        cpu = {name: sum(process.cpu_times()[:2]) for name, process in self._processes.items()}
        return cpu | {"stolen": psutil.cpu_times().steal, "rate": self._agents.counts()["stored"]}, time.monotonic()

    def result(self, after=0):
        time.sleep(after)
        (now, end), (then, start) = self._read(), self._start
        return {name: (now[name] - then[name]) / (end - start) for name in now}


def peak_mebibytes(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def note(*words):
    print(time.strftime("%H:%M:%S"), *words, file=sys.stderr, flush=True)


class Site:
    """All that the runs share: the cluster, the database and the credentials."""

    def __init__(self, stack, spawn, nodes):
        self.spawn, self.nodes, self.started = spawn, nodes, time.time()
        self.authority = Authority(spawn.folder)
        self.certificate = self.authority.issue()
        self.plane = plane = stack.enter_context(ControlPlane(spawn.folder / "kubernetes"))
        cluster = LargeCluster(plane, nodes)
        bound = ({"kind": "Node", "apiVersion": "v1", "name": node_name(node)} for node in range(nodes))
        spec = {"audiences": ["elbowroom"], "expirationSeconds": 7200}
        tokens = [plane.token_for("elbowroom", "agent", boundObjectRef=node, **spec) for node in bound]
        self.mysql = stack.enter_context(MysqlServer("--innodb-buffer-pool-size=2G"))
        self.url = self.mysql.new_database()
        asyncio.run(self._register())
        for process, nice in (
            (plane.etcd, NICE_FOR_LISTS),
            (plane.api, NICE_FOR_LISTS),
            (self.mysql.process, NICE_FOR_SAMPLES),
        ):
            in_background(process.pid, nice)

        stop, churn_start = threading.Event(), time.time()
        self.churning = stack.enter_context(concurrent.futures.ThreadPoolExecutor()).submit(
            cluster.churn, churn_start, stop
        )
        stack.callback(stop.set)
        self.agent_files = self.authority.path, replace(spawn.folder / "tokens", "\n".join(tokens)), churn_start
        self.cut_at = None
        self.way = stack.enter_context(Forwarder(lambda: None if self.cut_at else plane.port))
        config = plane.backend_kubeconfig.read_text().replace(f":{plane.port}", f":{self.way.port}")
        self.kubeconfig = replace(spawn.folder / "core-kubeconfig", config)
        self.idle_extender = start_idle_extender(spawn).removeprefix("http://")
        self.flags = ["--grpc-tls-cert", self.certificate.cert, "--grpc-tls-key", self.certificate.key]
        for kind in ("link", "read"):
            self.flags += [f"--{kind}-token-file", replace(spawn.folder / kind, secrets.token_hex(16))]

    async def _register(self):
        """Beforehand, as in a fleet that is not on its first day."""

        def add(connection):
            for node in range(self.nodes):
                systems.register(connection, decode_source(source_of(node)), time.time(), 60, lambda name: True)

        with contextlib.closing(Database(self.url)) as database:
            await database.run(add)

    def start(self, role, *flags):
        if role in ("all", "ingest"):
            flags += ("--agent-service-account", "elbowroom/agent")
        if role != "maintenance":
            flags += ("--kubeconfig", self.plane.backend_kubeconfig if role == "ingest" else self.kubeconfig)
        backend = Backend(self.spawn, "--role", role, *self.flags, *flags, "--log-level", "debug", database=self.url)
        note(role, backend.start().process.pid, backend.process.log_path)
        if role in ("all", "core"):
            wait_for(lambda: lists_of_pods(backend), "the first list of pods", 600)
        return backend

    def agents(self, *backends):
        return Agents(self.spawn, ",".join(each.address for each in backends), self.nodes, *self.agent_files)

    def cut_off(self):
        self.cut_at = time.monotonic()
        self.way.fall_silent()

    def rows(self, condition):
        return sql(self.url, f"SELECT COUNT(*) FROM samples WHERE observed_at {condition} - INTERVAL 10 HOUR")[0][0]


def lists_of_pods(core):
    return sum(" listed " in line and line.endswith(" pods") for line in core.process.log.splitlines())


def scrape(backend, stop):
    spans = []
    while not stop.wait(SCRAPE_SECONDS):
        began = time.monotonic()
        assert "elbowroom_node_score" in backend.get("/metrics")
        spans.append((began, time.monotonic()))
    return spans


def main_window(site, agents, core, maintenance, processes, seconds):
    """Lasts `seconds`, or until the new list and the expiry have ended or have had their time."""
    systems_seeded = min(site.nodes, round(site.nodes * seconds / INTERVAL / EXPIRED_AT_ONCE))
    sql(
        site.url, "DELETE FROM samples WHERE observed_at < UTC_TIMESTAMP() - INTERVAL 10 HOUR"
    )  # a run before left them
    seeded = seeded_history.seed(site.url, systems_seeded, EXPIRED_AT_ONCE, hours_back=20)
    seeded_history.roll_up(site.url, time.time() - 10 * 3600)
    old = "SELECT 1 FROM samples WHERE system_id = :last AND observed_at < UTC_TIMESTAMP() - INTERVAL 19 HOUR LIMIT 1"
    last = sql(site.url, "SELECT id FROM systems ORDER BY id LIMIT 1 OFFSET :n", n=systems_seeded - 1)[0][0]
    time.sleep(max(0, site.cut_at + CUT_OFF_SECONDS - time.monotonic()))
    agents.settle()
    note("measuring")
    command = [sys.executable, "-m", "tests.bench.extender_calls", site.nodes, core.http_address, site.idle_extender]
    stop, asking, waiting, marks = threading.Event(), site.spawn("calls", command), [], {}
    events = {
        "retention began": lambda: not sql(site.url, old, last=last - systems_seeded + 1),
        "retention ended": lambda: not sql(site.url, old, last=last),
        "list began": lambda: "watch of pods has expired" in core.process.log,
        "list ended": lambda: lists_of_pods(core) > 1,
    }
    with concurrent.futures.ThreadPoolExecutor() as pool:
        meter, began = Meter(agents, MySQL=site.mysql.process, API=site.plane.api, **processes), time.monotonic()
        scrapes, site.cut_at = pool.submit(scrape, core, stop), None
        try:
            while (now := time.monotonic()) < began + seconds or (
                "retention ended" not in marks and now < marks.get("expiry asked for", now) + EXPIRY_SECONDS
            ):
                assert not site.churning.done(), site.churning.exception()
                waiting.append(agents.unanswered())
                marks |= {event: now for event, happened in events.items() if event not in marks and happened()}
                if "expiry asked for" not in marks and ("list ended" in marks or now > began + LIST_SECONDS):
                    marks["expiry asked for"] = now
                    maintenance.write_settings({"retention": {"samples_hours": 12}})
                time.sleep(1)
            cores, expired = meter.result(), seeded - site.rows("< UTC_TIMESTAMP()")
        finally:
            stop.set()
    assert asking.terminate() == 0, asking.log
    ours, idle = json.loads(asking.log)
    note({event: round(at - began) for event, at in marks.items()})
    retention = marks.get("retention began", marks["expiry asked for"]) - 1, marks.get("retention ended", now)
    listing = marks["list began"] - 1, marks.get("list ended", now)
    periods = {"": [(began, now)], " during retention": [retention], " during scrapes": scrapes.result()}
    periods[" during the new list"] = [listing]
    run = {f"cores of {name}": value for name, value in cores.items()}
    for during, spans in periods.items():
        for name, calls in (("", ours), ("idle ", idle)):
            inside = [ms for at, ms in calls if any(start <= at <= end for start, end in spans)]
            run[f"{name}median{during}"] = statistics.median(inside)
            run[f"{name}p99{during}"] = statistics.quantiles(inside, n=100, method="inclusive")[98]
    reader = ("--ca-file", site.authority.path, "--token-file", site.spawn.folder / "read")
    harmful = [each["name"] for each in core.json("pods", "--workloads", *reader) if each["harm"]]
    tenth = len(waiting) // 10
    return run | {
        "seconds": now - began,
        "rate": cores["rate"],
        "us": 1e6 * sum(cores[name] for name in processes) / cores["rate"],
        "mib": sum(map(peak_mebibytes, processes.values())),
        **{f"mib of {name}": peak_mebibytes(process) for name, process in processes.items()},
        "early": statistics.median(waiting[:tenth]),
        "late": statistics.median(waiting[-tenth:]),
        "most": max(waiting),
        "expiry": expired / (retention[1] - retention[0]) / cores["rate"],
        "harmful": len(harmful),
        "truly harmful": sum(name.endswith(("00", "app0")) for name in harmful),
        "incidents": sql(site.url, "SELECT COUNT(DISTINCT node) FROM incidents")[0][0],
        "list seconds": marks.get("list ended", math.inf) - marks["list began"],
    }


def finish(site, agents, rows_before, processes):
    counts = agents.stop()
    for process in processes.values():
        process.terminate()
    lost = counts["sent"] - (site.rows("> UTC_TIMESTAMP()") - rows_before)
    return {"lost": lost, "failed streams": counts["failed streams"], "deferred": counts["deferred"]}


def run_bare(site):
    address = f"127.0.0.1:{free_port()}"
    server = site.spawn("bare", [sys.executable, "-m", "tests.bench.bare_server", address, *site.certificate])
    agents = Agents(site.spawn, address, site.nodes, *site.agent_files)
    cores = Meter(agents, server=server).result(after=SHORT_SECONDS)
    run = {"us": 1e6 * cores["server"] / cores["rate"], "mib": peak_mebibytes(server), "rate": cores["rate"]}
    agents.stop()
    server.kill()
    return run | {"cores of load": cores["load"], "cores of stolen": cores["stolen"]}


def run_roles(site, seconds):
    """Two ingest processes and then one are compared in short windows. The main window has the one."""
    core, maintenance = site.start("core"), site.start("maintenance")
    site.cut_off()
    link = ("--core", core.address, "--core-ca-file", site.authority.path)
    pair = [site.start("ingest", *link) for _ in range(2)]
    agents, ingests = site.agents(*pair), {str(number): each.process for number, each in enumerate(pair)}
    divided = Meter(agents, **ingests).result(after=SHORT_SECONDS)
    run = {"cores of one of two": max(map(divided.get, ingests))}
    run["mib of one of two"] = max(map(peak_mebibytes, ingests.values()))
    agents.stop()
    for process in ingests.values():
        process.terminate()

    rows, ingest = site.rows("> UTC_TIMESTAMP()"), site.start("ingest", *link)
    agents = site.agents(ingest)
    processes = {"core": core.process, "ingest": ingest.process, "maintenance": maintenance.process}
    alone = Meter(agents, **processes).result(after=SHORT_SECONDS)
    run["divided"] = run["cores of one of two"] / alone["ingest"]
    run["us quiet"] = 1e6 * sum(map(alone.get, processes)) / alone["rate"]
    run |= main_window(site, agents, core, maintenance, processes, seconds)
    return run | finish(site, agents, rows, processes)


def run_single(site, seconds):
    backend, rows = site.start("all"), site.rows("> UTC_TIMESTAMP()")
    agents, processes = site.agents(backend), {"all": backend.process}
    site.cut_off()
    return main_window(site, agents, backend, backend, processes, seconds) | finish(site, agents, rows, processes)


RUNS = {"roles apart": run_roles, "one process": run_single}
_PERIODS = ("", " during retention", " during the new list", " during scrapes")
_ROLES = ("all", "core", "ingest", "maintenance", "one of two")
# The label, the key, the format, and the least and the most that the roles apart may have.
ROWS = [
    ("seconds measured", "seconds", ".0f", None),
    ("samples a second", "rate", ".0f", None),
    ("CPU us a sample, all roles and all work", "us", ".0f", None),
    ("that, over the bare server's", "ratio", ".2f", (0, 2.0)),
    ("CPU us a sample with nothing but samples, all roles", "us quiet", ".0f", None),
    *((f"cores of {role}", f"cores of {role}", ".2f", (0, 0.35) if role == "core" else None) for role in _ROLES),
    ("the busier of two ingest processes, over one alone", "divided", ".2f", (0, 0.6)),
    *((f"extender median{during}, ms", f"median{during}", ".1f", (0, 3)) for during in _PERIODS),
    *((f"extender p99{during}, ms", f"p99{during}", ".1f", (0, 20)) for during in _PERIODS),
    ("do-nothing extender median, ms", "idle median", ".1f", None),
    *((f"do-nothing extender p99{during}, ms", f"idle p99{during}", ".1f", None) for during in _PERIODS),
    ("samples lost", "lost", "d", (0, 0)),
    ("unacknowledged, at the start", "early", ".0f", None),
    ("unacknowledged, at the end", "late", ".0f", None),
    ("its growth, in seconds of samples", "growth", ".2f", (-60, 1)),
    ("unacknowledged, at most", "most", "d", None),
    ("samples deferred, start-up included", "deferred", "d", None),
    ("streams opened again, likewise", "failed streams", "d", None),
    ("samples expired while any were due, over those that arrived", "expiry", ".2f", (2, 1000)),
    ("peak MiB, all roles", "mib", ".0f", (0, 1100)),
    *((f"peak MiB of {role}", f"mib of {role}", ".0f", None) for role in _ROLES[1:]),
    ("workloads learned as harmful, of 1% that are", "harmful", "d", (1, 10**6)),
    ("those of them that are", "truly harmful", "d", None),
    ("nodes with a stored incident, of 2% that have a victim", "incidents", "d", (1, 10**6)),
    ("seconds to list pods anew", "list seconds", ".0f", None),
    *((f"cores of {name}", f"cores of {name}", ".2f", None) for name in ("MySQL", "API", "load")),
    ("cores that the hypervisor withheld", "cores of stolen", ".2f", None),
]


def report(bare, runs):
    for run in runs.values():
        run |= {"ratio": run["us"] / bare["us"], "growth": (run["late"] - run["early"]) / run["rate"]}
    print(f"| | target for the roles apart | bare server | {' | '.join(runs)} |\n" + "|---" * (3 + len(runs)) + "|")
    missed = False
    for label, key, form, target in ROWS:
        cells = {name: format(run[key], form) if key in run else "" for name, run in ({"bare": bare} | runs).items()}
        if target and "roles apart" in runs and not target[0] <= runs["roles apart"][key] <= target[1]:
            cells["roles apart"], missed = cells["roles apart"] + " MISSED", True
        wanted = "" if not target else f"at least {target[0]}" if target[0] > 0 else target[1]
        print(f"| {label} | {wanted} | {' | '.join(cells.values())} |")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=240)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=list(RUNS))
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as spawn, contextlib.ExitStack() as stack:
        site, runs = Site(stack, spawn, options.nodes), {}
        note("bare", bare := run_bare(site))
        for name in options.runs:
            runs[name] = RUNS[name](site, options.seconds)
            note(name, runs[name])
    sys.exit(report(bare, runs))


if __name__ == "__main__":
    main()
