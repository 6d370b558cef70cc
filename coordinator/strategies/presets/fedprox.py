"""FedProx (Li et al. 2020): local training is held near the model that came down."""

from dataclasses import dataclass

from coordinator.strategies.strategy import Strategy
from edge_agent.core.learning.rules import LocalRule, Weighted
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class FedProx(Strategy):
    mu: float = 0.01

    def __post_init__(self) -> None:
        require_range(self, 0, 1000, "mu")

    def local_rule(self) -> LocalRule:
        return Weighted(pull=self.mu)


PRESET = FedProx
