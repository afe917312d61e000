"""What a scrape and a refresh of the dashboard cost at 5,000 two-socket nodes, beside prometheus_client's own writer.

Times are the CPU time of the backend's event loop, from the request to the last byte. No samples arrive meanwhile;
the scale benchmark measures the extender during scrapes under load.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.views import Hosted, fill

NODES, RUNS, LONGEST_HOLD_MS = 5000, 5, 5.0


def measure(backend, path, prepare):
    """The median over the runs of the loop's CPU, and of its longest turn, in ms."""
    turns = []

    def timed(run_once):
        def turn():
            began = time.thread_time()
            run_once()
            turns.append(1000 * (time.thread_time() - began))

        return turn

    loop = backend.call(asyncio.get_running_loop)
    loop._run_once = timed(loop._run_once)  # asyncio has no public hook for a turn
    runs = []
    for _ in range(RUNS):
        prepare()
        turns.clear()
        backend.get(path)
        runs.append((sum(turns), max(turns)))
    del loop._run_once
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as folder, Hosted(folder) as backend:
        backend.call(fill, backend.parts.fleet, NODES)
        text = backend.get("/metrics")
        scrape = measure(backend, "/metrics", lambda: None)
        refresh = measure(backend, "/api/fleet", lambda: time.sleep(6.1))  # until the last answer is too old to share
    families = list(text_string_to_metric_families(text))
    began = time.thread_time()
    generate_latest(SimpleNamespace(collect=lambda: families))
    peer = 1000 * (time.thread_time() - began)
    count = sum(len(family.samples) for family in families)
    print(f"| {NODES} nodes, {count} series, {len(text) / 1e6:.1f} MB | CPU, ms | ratio | longest turn, ms |")
    print("|---|---|---|---|")
    rows = {"prometheus_client, writing alone": (peer, peer), "/metrics": scrape, "the dashboard's fleet": refresh}
    for name, (cpu, longest) in rows.items():
        print(f"| {name} | {cpu:.0f} | {cpu / peer:.2f} | {longest:.1f} |")
    if max(scrape[1], refresh[1]) > LONGEST_HOLD_MS:
        sys.exit(f"missed: no turn of the loop over {LONGEST_HOLD_MS:g} ms")


if __name__ == "__main__":
    main()
