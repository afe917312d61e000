"""What a batch job does to a Redis server's slowest requests, by how the job's pod is set up. It needs root.

The cgroups are real, with the CPU weights that a kubelet gives. The server is a Burstable pod that requests one CPU.
Requests come at a fixed rate, from a client at real-time priority, and each is timed from when it was due.
"""

import contextlib
import os
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.cgroups import BUSY, PodCgroups
from tests.support.hosts import CPUS, Host
from tests.support.processes import free_port, wait_for
from tests.support.tools import fetched

RATE, SECONDS, ROUNDS = 1000, 4, 7
KEYS, KEYS_A_REQUEST = 40_000, 100  # some 8 MB, which lives in the last-level cache
MOST_P99, LEAST_CPU = 1.5, 0.9
THRESHOLD = 0.65  # of the node: Koordinator's default, less the protected pods' use, is the quota of batch pods
STREAM = [sys.executable, "-S", "-c", "a, b = bytearray(2**28), bytearray(2**28)\nwhile True: a[:] = b"]
JOBS = {"computes": BUSY, "streams memory": STREAM}
WRITTEN, QUOTA, BORROWER = "as it was written, requesting 1 CPU", "BestEffort, under a CPU quota", "a borrower"


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


class Client:
    def __init__(self, port):
        self._socket = wait_for(lambda: socket.create_connection(("127.0.0.1", port)), "Redis", ignore=OSError)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keys = [b"key:%d" % (number * 7919 % KEYS) for number in range(KEYS)]
        groups = [keys[start : start + KEYS_A_REQUEST] for start in range(0, KEYS, KEYS_A_REQUEST)]
        for group in groups:
            self._call(command(b"MSET", *(word for key in group for word in (key, b"v" * 100))), len(b"+OK\r\n"))
        self._requests = [command(b"MGET", *group) for group in groups]
        self._length = len(command(*[b"v" * 100] * KEYS_A_REQUEST))

    def _call(self, request, length):
        self._socket.sendall(request)
        assert len(self._socket.recv(length, socket.MSG_WAITALL)) == length

    def p99(self):
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
        start, times = time.perf_counter(), []
        for number in range(RATE * SECONDS):
            due = start + number / RATE
            time.sleep(max(due - time.perf_counter(), 0))
            self._call(self._requests[number % len(self._requests)], self._length)
            times.append(time.perf_counter() - due)
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        return statistics.quantiles(times, n=100)[98]


def weigh(cgroups, cgroup, cpus):
    shares = max(round(cpus * 1024), 2)
    name, value = ("cpu.weight", 1 + (shares - 2) * 9999 // 262142) if cgroups.is_v2 else ("cpu.shares", shares)
    cgroup.file(name).write_text(str(value))


def measure(client, processes):
    """The p99, and the CPUs that the processes used meanwhile."""
    before, start = sum(sum(each.cpu_times()[:2]) for each in processes), time.monotonic()
    p99 = client.p99()
    return p99, (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / (time.monotonic() - start)


def beside(cgroups, client, job, kind, quota):
    pod = cgroups.add(qos="burstable" if kind == WRITTEN else "besteffort", cpu_limit=quota if kind == QUOTA else None)
    weigh(cgroups, pod, int(kind == WRITTEN))
    weigh(cgroups, cgroups.classes["burstable"], 1 + (kind == WRITTEN))
    processes = [psutil.Process(pod.run(job).pid) for _ in range(2 * len(CPUS))]
    time.sleep(2 if job is STREAM else 0.3)  # for it to fill its buffers
    try:
        return measure(client, processes)
    finally:
        pod.remove()


def main():
    redis, port = fetched("redis-server"), free_port()
    with contextlib.ExitStack() as stack:
        cgroups = stack.enter_context(PodCgroups(Host(Path(stack.enter_context(tempfile.TemporaryDirectory())))))
        service = cgroups.add()
        weigh(cgroups, service, 1)
        weigh(cgroups, cgroups.classes["besteffort"], 0)
        with open(os.devnull, "w") as nowhere:
            server = service.run([redis, "--bind", "127.0.0.1", "--port", port, "--save", ""], stdout=nowhere)
        client, ours, alone, runs = Client(port), [psutil.Process(server.pid), psutil.Process()], [], {}
        began, stolen = time.monotonic(), psutil.cpu_times().steal
        for _ in range(ROUNDS):
            p99, busy = measure(client, ours)
            alone.append((p99, busy))
            for name, job in JOBS.items():
                for kind in (WRITTEN, QUOTA, BORROWER):
                    beside_p99, cpus = beside(cgroups, client, job, kind, THRESHOLD * len(CPUS) - busy)
                    runs.setdefault((name, kind), []).append((beside_p99 / p99, cpus / (len(CPUS) - busy)))
        withheld = (psutil.cpu_times().steal - stolen) / (time.monotonic() - began) / len(CPUS)
    p99, busy = map(statistics.median, zip(*alone, strict=True))
    print(f"Alone, the p99 is {p99 * 1000:.2f} ms, and server and client use {busy:.2f} of {len(CPUS)} CPUs.")
    spread = f"{min(alone)[0] * 1000:.2f} to {max(alone)[0] * 1000:.2f} ms"
    print(f"By round it is {spread}. The hypervisor withheld {withheld:.1%} of the CPU time.\n")
    print("| the job | its pod | p99 over alone | range | its share of the idle CPU |\n|---|---|---|---|---|")
    missed = False
    for (name, kind), figures in runs.items():
        ratios, shares = zip(*figures, strict=True)
        ratio, share = statistics.median(ratios), statistics.median(shares)
        short = (name, kind) == ("computes", BORROWER) and (ratio > MOST_P99 or share < LEAST_CPU)
        print(
            f"| {name} | {kind} | {ratio:.2f} | {min(ratios):.2f} to {max(ratios):.2f} | {share:.0%} |"
            + " MISSED" * short
        )
        missed |= short
    print(f"\nThe target, for a borrower that computes: at most {MOST_P99}, with {LEAST_CPU:.0%} of the idle CPU.")
    sys.exit(missed)


if __name__ == "__main__":
    main()
