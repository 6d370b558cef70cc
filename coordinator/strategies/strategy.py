"""The base of every strategy."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from coordinator.strategies.average import Average
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.strategies.combining import Combining
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.learning.rules import LocalRule, Weighted
from edge_agent.core.plan import Weights

PARTS = {"local_rule": "the local rule", "combining": "the way updates combine", "move": "the server's step"}


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """FedAvg (McMahan et al. 2017). A subclass replaces any of the three parts.

    It is a frozen dataclass, whose fields are its keys in [strategy].
    """

    needs_fleet: ClassVar[bool] = False
    """Whether `advance` is told how many devices the task is aimed at."""

    def __post_init__(self) -> None:
        pass

    def local_rule(self) -> LocalRule:
        return Weighted()

    def combining(self, devices: int) -> Combining:
        """For a task with this many `devices_per_round`."""
        return Combining()

    def move(self, update: Floats, memory: dict[str, Floats]) -> Floats:
        """How far one tensor moves. Arrays assigned to `memory` come back next round, and after a restart."""
        return update

    def advance(
        self, before: Checkpoint, average: Average, *, statistics: Collection[str], fleet: int
    ) -> Checkpoint:
        """Statistics are measured, not learnt, so they take their mean whatever the server's step."""
        models, memory = list(before.models), dict(before.memory)
        for slot, update in average.updates.items():
            moved: Weights = {}
            for name, tensor in models[slot].items():
                kept = dict(memory.get(key := f"{slot}:{name}", {}))
                with np.errstate(over="ignore", invalid="ignore"):
                    step = update[name] if name in statistics else self.move(update[name], kept)
                    moved[name] = np.asarray(tensor + step, np.float32)
                if kept:
                    memory[key] = {what: np.asarray(array, np.float32) for what, array in kept.items()}
            models[slot] = moved
        return replace(before, models=models, memory=memory)

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """At the start, and again whenever devices may hold something from a round that didn't count."""
        return checkpoint

    @classmethod
    def replaces(cls, part: str) -> bool:
        return getattr(cls, part) is not getattr(Strategy, part)
