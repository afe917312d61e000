"""What a report on 300 nodes and 14 days costs, from Prometheus and from a trace, and what ten times the nodes cost.

The 300 nodes are in a real Prometheus, scraped every five minutes, with 30 pods each. To keep it small, one pod a node
is scraped all the time and the rest for 15 minutes a day, which gives answers of the same size. The 3,000 nodes are
that server's answers, repeated under ten sets of names by a proxy. The server's and the proxy's CPU is not counted.
"""

import functools
import gzip
import http.server
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import numpy as np

from tests.support.processes import ELBOWROOM, Processes, environment
from tests.support.prometheus import GIB, Exporters, backfill, start_prometheus

NODES, PODS, DAYS, FACTOR = 300, 30, 14, 10
START = 1767225600
PERIOD = ["--since", "2026-01-01", "--until", "2026-01-15"]
MOST_SECONDS, MOST_MIB = 60, 500


def nodes():
    random = np.random.default_rng(18)
    for number in range(NODES):
        c, name = Exporters(START, START + DAYS * 86400, 300), f"set0-{number}"
        load = 0.3 + 0.1 * np.sin(c.times / 86400 * 2 * np.pi + number) + 0.1 * random.random(len(c.times))
        c.node_exporter(f"{name}:9100", 2, 2 * load, 64 * GIB, np.rint(64 * GIB * load), nodename=name)
        c.node(name, 2, 64 * GIB, f"set0-address-{number}", f"pool-{number % 5}")
        for pod in range(PODS):
            when = pod == 0 or c.times % 86400 // 900 == 48
            labels = {"namespace": f"team-{pod}", "pod": f"{name}-{pod}", "container": "main", "node": name}
            c.pod(name, f"team-{pod}/{name}-{pod}", 0.05, GIB, f"Deployment/set0-{number // 10}", when=when)
            c.cgroup(0.02, GIB / 2, when, **labels)
        yield c


def proxy(upstream):
    """Under /N it gives each answer with N sets of names. It asks Prometheus only once for each, to save time."""

    @functools.cache
    def answer(path):
        return urllib.request.urlopen(
            urllib.request.Request(upstream + path, headers={"Accept-Encoding": "gzip"})
        ).read()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, sets, path = self.path.split("/", 2)
            body = answer(f"/{path}")
            if sets != "1":
                head, opening, rest = gzip.decompress(body).partition(b'"result":[')
                series, closing, tail = rest.rpartition(b"]}}")
                copies = [
                    series.replace(b"set0-", b"set%d-" % n) for n in range(int(sets) if b"set0-" in series else 1)
                ]
                body = gzip.compress(head + opening + b",".join(copies) + closing + tail, 1)
            self.send_response(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(body)

    Handler.log_message = lambda *_: None
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def measure(title, folder, *arguments, baseline=None):
    """The command's CPU seconds and peak MiB, and its JSON."""
    began = time.monotonic()
    with (folder / "out.json").open("w") as out:
        # A child of this process would start with this one's peak as its own.
        command = [sys.executable, "-c", _MEASURING, folder / "usage", *ELBOWROOM, *arguments, "--json"]
        subprocess.run(command, stdout=out, env=environment(), check=True)
    seconds, mib = map(float, (folder / "usage").read_text().split())
    first = baseline or (seconds, mib)
    cells = f"{seconds:.1f} | {seconds / first[0]:.2f} | {mib:.0f} | {mib / first[1]:.2f}"
    print(f"| {title} | {cells} | {time.monotonic() - began:.0f} |", flush=True)
    return (seconds, mib), json.loads((folder / "out.json").read_text())


_MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(f"{used.ru_utime + used.ru_stime} {used.ru_maxrss / 1024}")
"""


def run(folder, address):
    url = f"{address}/1"
    print("| run | CPU s | ratio | peak MiB | ratio | wall s |\n|---|---|---|---|---|---|")
    page, trace = ["--html", os.devnull], folder / "trace.csv.gz"
    base, report = measure("report, 300 nodes, Prometheus", folder, "report", "--prometheus", url, *PERIOD, *page)
    assert (report["fleet"]["nodes"], len(report["workloads"])) == (NODES, NODES * PODS // 10), report["notes"]
    measure("import, 300 nodes", folder, "import", "--prometheus", url, *PERIOD, "-o", trace, baseline=base)
    traced, again = measure("report, 300 nodes, that trace", folder, "report", trace, *page, baseline=base)
    assert abs(again["fleet"]["cpu"]["lendable"] / report["fleet"]["cpu"]["lendable"] - 1) < 0.001
    arguments = ["report", "--prometheus", f"{address}/{FACTOR}", *PERIOD, *page]
    large, report = measure("report, 3,000 nodes, Prometheus", folder, *arguments, baseline=base)
    assert report["fleet"]["nodes"] == FACTOR * NODES
    small_enough = all(seconds < MOST_SECONDS and mib < MOST_MIB for seconds, mib in (base, traced))
    return small_enough and all(big <= FACTOR * small for big, small in zip(large, base, strict=True))


def main():
    with tempfile.TemporaryDirectory() as name, Processes(name) as spawn:
        met = run(Path(name), proxy(f"http://{start_prometheus(spawn, backfill(Path(name), nodes()))}"))
    sys.exit(0 if met else "a target is missed")


if __name__ == "__main__":
    main()
