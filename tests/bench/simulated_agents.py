"""Thousands of simulated agents in one process, each on a connection of its own.

python -m tests.bench.simulated_agents ADDRESS[,ADDRESS...] NODES STATUS_FILE [CA_FILE TOKENS_FILE CHURN_START]

They divide evenly among the addresses, report until SIGTERM, wait for what is still unacknowledged, and keep
their counts in STATUS_FILE. From CHURN_START on, their pods are replaced in step with `large_cluster.churn`.
"""

import asyncio
import contextlib
import gc
import json
import math
import random
import signal
import sys
import time
import uuid
from pathlib import Path

import grpc

from elbowroom.v1 import pod_columns, reading_pb2, telemetry_pb2
from elbowroom.v1.endpoint import Endpoint
from tests.support.backend import GIB, source

INTERVAL, PODS_EVERY, CPUS, PODS_A_NODE = 5.0, 3, 64, 30
REPLACED_A_SECOND = 20  # pods, a node after another


def node_name(node):
    return f"node-{node:05}"


def pod_uid(node, pod):
    return str(uuid.UUID(int=node << 32 | pod))


def workload_number(node, pod, nodes):
    return (node + 167 * (pod % PODS_A_NODE)) % nodes


def source_of(node):
    return source(node_name(node), cpus=CPUS, sockets=2, memory=256 * GIB)


def _reading(chance, cpus):
    reads, writes, cycles = chance.uniform(1e8, 6e8) * cpus, chance.uniform(1e8, 3e8) * cpus, 1e9 * cpus
    instructions = chance.uniform(0.8, 2) * cycles
    return {
        "cpu_capacity": cpus,
        "cpu_used": chance.uniform(0.2, 0.6) * cpus,
        "cpu_stolen": 0.0,
        "instructions_per_second": instructions,
        "cycles_per_second": cycles,
        "ipc": instructions / cycles,
        "l3_misses_per_second": reads / 70,
        "memory_read_bytes_per_second": reads,
        "memory_write_bytes_per_second": writes,
        "memory_bytes_per_second": reads + writes,
        "memory_traffic_source": "measured",
        "counter_coverage": 1.0,
    }


def _stalls(chance):
    return {f"{resource}_pressure": chance.uniform(0, 0.05) for resource in ("cpu", "memory", "io")}


def _samples(node, nodes):
    """The few samples that a node sends in turn. The first has its pods.

    One workload in a hundred makes its neighbours wait a little, and one node in fifty has a lasting victim.
    """
    chance, made = random.Random(node), []
    for _ in range(PODS_EVERY):
        memory = {"memory_capacity": 256 * GIB, "memory_used": chance.uniform(60, 120) * GIB}
        sockets = [_reading(chance, CPUS // 2) | {"socket": socket} for socket in range(2)]
        machine = _reading(chance, CPUS) | memory | _stalls(chance)
        made.append(reading_pb2.Sample(duration=INTERVAL, machine=machine, sockets=sockets))
    made[0].pods.duration = INTERVAL * PODS_EVERY
    harmful = [workload_number(node, pod, nodes) % 100 == 0 for pod in range(PODS_A_NODE)]
    for pod in range(PODS_A_NODE):
        use = {"cpu_used": chance.uniform(0, 1), "memory_used": chance.uniform(1, 3) * GIB, "cpu_throttled": 0.0}
        stalls = _stalls(chance)
        stalls["cpu_pressure"] += 0.05 * (sum(harmful) - harmful[pod]) + 0.4 * (pod == 0 and node % 50 == 25)
        made[0].pods.readings.add(uid=pod_uid(node, pod), **use, **stalls)
    pod_columns.pack(made[0].pods)
    return made


class _Agent:
    """Like the real one, it keeps what is unacknowledged, and sends it again after a deferral or a failed stream."""

    def __init__(self, node, nodes, churn_start, counts):
        self._node, self._samples, self._counts = node, _samples(node, nodes), counts
        self._nodes, self._churn_start, self._replaced = nodes, churn_start, 0
        self._taken, self._backlog = {}, []  # when each unacknowledged sample was taken, and which must go again
        self._holding = False  # after a deferral, until the next acknowledgement
        self._turn, self._connected = node, False

    async def run(self, due, endpoint, metadata, stop):
        await asyncio.sleep(due - time.monotonic())
        options, credentials = [*endpoint.options(), ("grpc.use_local_subchannel_pool", 1)], endpoint.credentials()
        if credentials:
            channel = grpc.aio.secure_channel(endpoint.address, credentials, options)
        else:
            channel = grpc.aio.insecure_channel(endpoint.address, options)
        method = channel.stream_stream("/elbowroom.v1.TelemetryService/Report")
        while True:
            call = method(wait_for_ready=True, metadata=metadata)
            listener = asyncio.create_task(self._listen(call))
            with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                await self._send(call, stop)
            await listener
            if stop.is_set() and not self._taken:
                return
            self._backlog, self._holding = list(self._taken), False
            await asyncio.sleep(random.uniform(0, 2 * INTERVAL))

    async def _send(self, call, stop):
        who, due = source_of(self._node), time.monotonic()
        while not stop.is_set() or self._backlog:
            request = telemetry_pb2.ReportRequest(source=who)
            if not stop.is_set():
                self._taken[self._turn] = time.time_ns()
                self._add(request, self._turn)
                self._turn += 1
                self._counts["sent"] += 1
            while self._backlog and (stop.is_set() or not self._holding):
                self._add(request, self._backlog.pop(), backlog=True)
            await call.write(request.SerializeToString())
            who, due = None, max(due + INTERVAL, time.monotonic())
            await asyncio.sleep(due - time.monotonic())
        await call.done_writing()

    def _add(self, request, sequence, **fields):
        taken = self._taken[sequence]
        sample = request.deliveries.add(sequence=sequence, age=(time.time_ns() - taken) / 1e9, **fields).sample
        while self._churn_start + (self._replaced * self._nodes + self._node) / REPLACED_A_SECOND < time.time():
            uid = pod_uid(self._node, PODS_A_NODE + self._replaced)
            self._samples[0].pods.columns.uids[self._replaced % PODS_A_NODE] = uid
            self._replaced += 1
        sample.CopyFrom(self._samples[sequence % PODS_EVERY])
        sample.time.FromNanoseconds(taken)

    async def _listen(self, call):
        counts = self._counts
        try:
            async for data in call:
                response = telemetry_pb2.ReportResponse.FromString(data)
                counts["connected"] += not self._connected
                counts["stored"] += sum(each.stored for each in response.acknowledgements)
                counts["deferred"] += len(response.deferred)
                self._backlog.extend(response.deferred)
                self._holding, self._connected = bool(response.deferred), True
                for each in response.acknowledgements:
                    del self._taken[each.sequence]
        except grpc.aio.AioRpcError as error:
            print(error.code().name, error.details(), flush=True)
            counts["failed streams"] += 1


async def _run(addresses, nodes, status, ca_file=None, tokens_file=None, churn_start=math.inf):
    nodes, status, stop = int(nodes), Path(status), asyncio.Event()
    endpoints = [Endpoint(address, ca_file=ca_file and Path(ca_file)) for address in addresses.split(",")]
    tokens = Path(tokens_file).read_text().split() if tokens_file else None
    counts = dict.fromkeys(("connected", "sent", "stored", "deferred", "failed streams"), 0)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    headers = [(("authorization", f"Bearer {tokens[node]}"),) if tokens else () for node in range(nodes)]
    fleet, first = [_Agent(node, nodes, float(churn_start), counts) for node in range(nodes)], time.monotonic() + 1
    starts = [first + INTERVAL * node / nodes for node in range(nodes)]
    agents = asyncio.gather(
        *(each.run(starts[n], endpoints[n % len(endpoints)], headers[n], stop) for n, each in enumerate(fleet))
    )
    while not agents.done():
        await asyncio.wait([agents], timeout=0.5)
        status.with_suffix(".new").write_text(json.dumps(counts))
        status.with_suffix(".new").replace(status)
    agents.result()


if __name__ == "__main__":
    gc.set_threshold(200_000, 50, 1000)
    asyncio.run(_run(*sys.argv[1:]))
