"""FedAdagrad (Reddi et al. 2021): each weight's step shrinks with the sum of its squared updates."""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class FedAdagrad(Strategy):
    learning_rate: float = 0.01
    beta1: float = 0
    tau: float = 1e-3

    def __post_init__(self) -> None:
        require_range(self, 1e-9, 1000, "learning_rate", "tau")
        require_range(self, 0, 0.9999, "beta1")

    def move(self, update: Floats, memory: dict[str, Floats]) -> Floats:
        if not memory:
            memory |= {"mean": np.zeros_like(update), "square": np.full_like(update, self.tau**2)}
        memory["mean"] = self.beta1 * memory["mean"] + (1 - self.beta1) * update
        memory["square"] = self.next_square(memory["square"], update * update)
        step: Floats = self.learning_rate * memory["mean"] / (np.sqrt(memory["square"]) + self.tau)
        return step

    def next_square(self, square: Floats, latest: Floats) -> Floats:
        return square + latest


PRESET = FedAdagrad
