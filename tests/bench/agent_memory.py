"""Whether the agent's memory stays flat: over 10,000 samples to a real backend, and 10,000 short-lived pods."""

import collections
import contextlib
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench.agent_cost import resident_mib
from tests.support.backend import Backend
from tests.support.cgroups import PodCgroups
from tests.support.hosts import Host, need_perf_events
from tests.support.processes import Processes, wait_for

SETTLED, MANY, ALIVE = 1000, 10_000, 20
MOST_MIB, MOST_GROWTH_MIB = 46, 1.0


def measure(agent):
    agent.assert_running()
    return resident_mib(agent), psutil.Process(agent.pid).num_fds()


def stored(backend):
    with contextlib.closing(sqlite3.connect(backend.database.removeprefix("sqlite:///"))) as database:
        return database.execute("SELECT count(*) FROM samples").fetchone()[0]


def many_samples(spawn, folder):
    backend = Backend(spawn).start()
    host = Host(folder / "samples").add_core_pmu().add_memory_channels(2)
    agent = spawn("agent", host.agent_command(backend.address, interval=0.003))
    for count in (SETTLED, SETTLED + MANY):
        wait_for(lambda count=count: stored(backend) >= count, f"{count} samples", timeout=170)
        yield measure(agent)
    agent.kill()


def many_pods(spawn, folder):
    """Twenty real cgroups are alive at a time, each for at least two of the agent's intervals."""
    backend, host, interval = Backend(spawn).start(), Host(folder / "pods").add_core_pmu(), 0.02
    with PodCgroups(host) as cgroups:
        alive = collections.deque(cgroups.add() for _ in range(ALIVE))
        agent = spawn("agent", host.agent_command(backend.address, interval=interval))
        for count in (SETTLED, MANY):
            for _ in range(count):
                alive.popleft().remove()
                alive.append(cgroups.add())
                time.sleep(2 * interval / ALIVE)
            seen = stored(backend)
            wait_for(lambda seen=seen: stored(backend) > seen + 20, "the agent to see the last pods")
            yield measure(agent)
        agent.kill()


def main():
    need_perf_events()
    missed = False
    print("| | MiB before | MiB after | descriptors before | descriptors after | target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Processes(folder) as spawn:
        for name, run in {f"{MANY:,} samples": many_samples, f"{MANY:,} pods": many_pods}.items():
            (mib, descriptors), (mib_after, descriptors_after) = run(spawn, Path(folder))
            met = mib_after <= min(MOST_MIB, mib + MOST_GROWTH_MIB) and descriptors_after <= descriptors
            target = f"{MOST_MIB} MiB, +{MOST_GROWTH_MIB:.0f} MiB, no more descriptors{'' if met else ': MISSED'}"
            print(f"| {name} | {mib:.1f} | {mib_after:.1f} | {descriptors} | {descriptors_after} | {target} |")
            missed |= not met
    sys.exit(missed)


if __name__ == "__main__":
    main()
