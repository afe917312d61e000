"""An offer, with the steps that led to it."""

import msgspec

from elbowroom.backend.fleet.fleet import State
from elbowroom.backend.oversubscription.outlook import Pair
from elbowroom.backend.sources import Origin


class Step(msgspec.Struct, frozen=True, gc=False):
    """The policy's figure or one cut, and what is on offer after it."""

    name: str
    cpu_millicores: int
    memory_bytes: int
    detail: str


class Offer(msgspec.Struct, frozen=True, gc=False):
    node: str
    policy: str
    cpu_watermark: float  # shares of capacity
    memory_watermark: float
    state: State
    steps: tuple[Step, ...]  # never empty
    system_uuid: str | None = None
    origin: Origin | None = None
    age: float | None = None  # of the latest sample, in seconds
    stepped: bool = False  # False until the policy's first step: such an offer is served, but not published
    inputs: dict[str, float] = {}

    @property
    def cpu_millicores(self) -> int:
        return self.steps[-1].cpu_millicores

    @property
    def memory_bytes(self) -> int:
        return self.steps[-1].memory_bytes

    @property
    def amounts(self) -> tuple[int, int]:
        return self.cpu_millicores, self.memory_bytes

    @property
    def reason(self) -> str:
        return "; ".join(f"{step.name}: {step.detail}" for step in self.steps)


class Tally:
    """Works an offer down, cut by cut, in logical CPUs and bytes."""

    __slots__ = ("_cpu", "_memory", "steps")

    def __init__(self, name: str, amounts: Pair, detail: str) -> None:
        self.steps: list[Step] = []
        self._note(name, *amounts, detail)

    def scale(self, name: str, factors: Pair, detail: str) -> None:
        self._note(name, self._cpu * factors[0], self._memory * factors[1], detail)

    def subtract(self, name: str, amounts: Pair, detail: str) -> None:
        self._note(name, max(0.0, self._cpu - amounts[0]), max(0.0, self._memory - amounts[1]), detail)

    def _note(self, name: str, cpu: float, memory: float, detail: str) -> None:
        self._cpu, self._memory = cpu, memory
        self.steps.append(Step(name, round(cpu * 1000), round(memory), detail))
