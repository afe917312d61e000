"""Counters whose descriptors are pipes, so that a test decides what the kernel answers."""

import os
import struct

from elbowroom.agent.descriptors import Budget
from elbowroom.agent.host.topology import read_topology
from elbowroom.agent.pmu.capabilities import counter_capabilities
from elbowroom.agent.pmu.catalog import load_catalog
from elbowroom.agent.pmu.counters import Counters
from elbowroom.agent.pmu.diagnosis import Rights
from elbowroom.agent.readings import Readings

SECOND = 10**9


class Scripted:
    """`refuse(event, cpu)` gives an errno to fail an open with."""

    name, makes_groups = "scripted", False

    def __init__(self, root, refuse=lambda event, cpu: None, events=None, limit=10000):
        self.refuse, self.pipes, self.totals, self._unstarted = refuse, {}, {}, None
        Budget.of_process()  # each descriptor has a second end here
        self.budget = Budget(limit)
        self.counters = Counters(root, read_topology(root), load_catalog(events), lambda _: self, self.budget)

    def open(self, event, cpu, leader=None, cgroup=None):
        if number := self.refuse(event, cpu):
            raise OSError(number, os.strerror(number))
        reading, writing = os.pipe2(os.O_NONBLOCK)
        os.write(writing, bytes(24))
        self._forget_probe()
        self._unstarted = (event.pmu, event.name, cpu), writing
        return reading

    def start(self, leader):
        (key, writing), self._unstarted = self._unstarted, None
        if key in self.pipes:
            os.close(self.pipes[key])
        self.pipes[key], self.totals[key] = writing, (0, 0, 0)

    def read(self, gain):
        """One second, in which `gain(pmu, event, cpu)` is a count, (count, enabled, running), or None for an error."""
        for key, writing in list(self.pipes.items()):
            step = gain(*key)
            if step is not None:
                step = step if isinstance(step, tuple) else (step, SECOND, SECOND)
                self.totals[key] = tuple(int(a + b) for a, b in zip(self.totals[key], step, strict=True))
                try:
                    os.write(writing, struct.pack("3Q", *self.totals[key]))
                except BrokenPipeError:
                    os.close(self.pipes.pop(key))
        readings = Readings({}, [{} for _ in self.counters.topology.sockets])
        self.counters.read(readings, 1.0)
        return readings

    def capabilities(self):
        return {each.quantity: each for each in counter_capabilities(self.counters, Rights(2, True, False, False))}

    def close(self):
        self.counters.close()
        self._forget_probe()
        for writing in self.pipes.values():
            os.close(writing)

    def _forget_probe(self):
        if self._unstarted:
            os.close(self._unstarted[1])
        self._unstarted = None
