"""FedAvgM (Hsu et al. 2019): the server's step has momentum."""

from dataclasses import dataclass

from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class FedAvgM(Strategy):
    learning_rate: float = 1
    momentum: float = 0.9

    def __post_init__(self) -> None:
        require_range(self, 1e-9, 1000, "learning_rate")
        require_range(self, 0, 0.9999, "momentum")

    def move(self, update: Floats, memory: dict[str, Floats]) -> Floats:
        memory["velocity"] = self.momentum * memory.get("velocity", 0) + update
        return self.learning_rate * memory["velocity"]


PRESET = FedAvgM
