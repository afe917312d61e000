"""Choosing between neighbours that a pod's workload has never met, after a real backend has learned from other pairs.

The slowdowns were measured, on applications that were run in all pairs. The traces that stand for them are made up:
each seen pair is a node with two pods, whose IPC is 1 / its slowdown. Each application also has a node to itself, and a
pod is scored for every two of those nodes whose application it has not been seen beside. Ties count as their mean.
The lone pods have the IPC 1, which the slowdowns are relative to. In a harder trial they have none.
"""

import csv
import itertools
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from elbowroom.v1.fleet_pb2 import ListWorkloadsRequest
from elbowroom.v1.fleet_pb2_grpc import FleetServiceStub
from elbowroom.v1.scoring_pb2 import PodToPlace, ScoreNodesRequest
from elbowroom.v1.scoring_pb2_grpc import ScoringServiceStub
from tests.support.backend import Backend
from tests.support.processes import Processes, wait_for
from tests.support.tools import DATA

CPUS, SEEN, SPLITS, READINGS = 96, 0.35, 20, 4
TARGETS = {"aris-nas": 0.85, "aris-spec": 0.75}
WITHOUT = {"cpu": 3, "memory-bandwidth": 3, "memory": 1, "stall": 1}
SETTINGS = {"stale_after": 3600, "scoring": {"profiles": {"without": {"weights": WITHOUT}}}}
COLUMNS = "time node origin socket cpu_capacity cpu_used pod workload ipc memory_bytes_per_second memory_traffic_source"


def rows(name):
    path = DATA / "interference" / name
    if not path.exists():
        sys.exit(f"no outside data: set ELBOWROOM_TEST_DATA to a folder that holds interference/{name}")
    with path.open() as file:
        return list(csv.DictReader(file))


class Pool:
    """`solo` has each application's use alone, where that was measured. Elsewhere each takes half of its node."""

    def __init__(self, pairs, solo=()):
        self.slowdown = {(row["victim"], row["neighbour"]): float(row["slowdown"]) for row in pairs}
        self.names, self._solo = sorted({name for pair in self.slowdown for name in pair}), {}
        for row in solo:
            sockets = [1e9 * sum(float(row[f"s{n}_{way}_gb_s"]) for way in ("read", "write")) for n in (0, 1)]
            self._solo[row["workload"]] = float(row["busy_cpus"]), sockets

    def split(self, seed):
        pairs = sorted({tuple(sorted(pair)) for pair in self.slowdown})
        return set(random.Random(seed).sample(pairs, round(SEEN * len(pairs))))

    def use(self, name):
        return self._solo.get(name, (CPUS / 2, []))

    def write_trace(self, path, seen, alone):
        with path.open("w") as file:
            writer = csv.DictWriter(file, COLUMNS.split())
            writer.writeheader()
            for time in range(1_700_000_000, 1_700_000_000 + 15 * READINGS, 15):
                for names in [*sorted(seen), *zip(self.names)]:
                    shared = {"time": time, "node": "+".join(names), "origin": "simulated"}
                    writer.writerows(shared | row for row in self._node(names, alone))

    def _node(self, names, alone):
        cpus, sockets = zip(*map(self.use, names), strict=True)
        yield {"cpu_capacity": CPUS, "cpu_used": min(sum(cpus), CPUS)}
        for socket, rates in enumerate(zip(*sockets, strict=True) if len(names) == 1 else ()):
            yield {"socket": socket, "memory_bytes_per_second": sum(rates), "memory_traffic_source": "measured"}
        for place, (name, other) in enumerate(zip(names, names[::-1], strict=True)):
            slowdown = self.slowdown.get((name, other)) if len(names) == 2 else 1 if alone else None
            who = {"pod": f"bench/{'+'.join(names)}-{place}", "workload": f"bench/Job/{name}"}
            yield who | {"cpu_used": cpus[place], "ipc": slowdown and 1 / slowdown}

    def pod(self, name):
        cpus, sockets = self.use(name)
        bandwidth = f"{sum(sockets):.0f}" if sockets else ""
        return PodToPlace(workload=f"bench/Job/{name}", requests={"cpu": f"{cpus:.3f}"}, memory_bandwidth=bandwidth)

    def share_of_hindsight(self, seen, scores):
        """`scores[victim][neighbour]` is higher for better."""
        totals = defaultdict(float)
        for victim in self.names:
            unseen = [n for n in self.names if (victim, n) in self.slowdown and tuple(sorted((victim, n))) not in seen]
            for pair in itertools.combinations(unseen, 2):
                slowdowns, best = (
                    {name: self.slowdown[victim, name] for name in pair},
                    max(map(scores[victim].get, pair)),
                )
                totals["ours"] += statistics.mean(slowdowns[name] for name in pair if scores[victim][name] == best)
                totals["chance"] += statistics.mean(slowdowns.values())
                totals["hindsight"] += min(slowdowns.values())
        return (totals["chance"] - totals["ours"]) / (totals["chance"] - totals["hindsight"])


def pools():
    elise = rows("elise-pairs.csv")
    found = {name: Pool([row for row in elise if row["pool"] == name]) for name in TARGETS}
    return found | {"Fair-CO2": Pool(rows("fairco2-pairs.csv"), rows("fairco2-solo.csv"))}


def _one_split(pool, seen, alone):
    """The share with the default profile, and with the same less `interference`."""
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as spawn:
        backend, trace = Backend(spawn, settings=SETTINGS).start(), Path(folder) / "seen.csv"
        pool.write_trace(trace, seen, alone)
        backend.cli("replay", trace)

        def learned_from():
            workloads = FleetServiceStub(backend.channel).ListWorkloads(ListWorkloadsRequest()).workloads
            return sum(each.interference_readings for each in workloads)

        wait_for(lambda: learned_from() == READINGS * (2 * len(seen) + len(pool.names)), "the model", timeout=120)

        def scores(victim, profile):
            request = ScoreNodesRequest(nodes=pool.names, pod=pool.pod(victim), profile=profile)
            return {each.node: each.score for each in ScoringServiceStub(backend.channel).ScoreNodes(request).scores}

        shares = [
            pool.share_of_hindsight(seen, {victim: scores(victim, profile) for victim in pool.names})
            for profile in ("default", "without")
        ]
        backend.close()
    return shares


def measure():
    """Prints a table, and returns the targets that were missed."""
    missed = []
    print(f"| {SEEN:.0%} of pairs seen, {SPLITS} splits | mean | worst split | best split | without `interference` |")
    print("|---|---|---|---|---|")
    for alone, (name, pool) in itertools.product((True, False), pools().items()):
        ours, without = zip(*(_one_split(pool, pool.split(seed), alone) for seed in range(SPLITS)), strict=True)
        label = name if alone else f"{name}, never seen alone"
        mean, before = statistics.mean(ours), statistics.mean(without)
        print(f"| {label} | {mean:.1%} | {min(ours):.0%} | {max(ours):.0%} | {before:.1%} |", flush=True)
        missed += [f"{name} is under {TARGETS.get(name, before):.0%}"] * (alone and mean < TARGETS.get(name, before))
    return missed
