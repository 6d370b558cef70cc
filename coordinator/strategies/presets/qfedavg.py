"""q-FedAvg (Li et al. 2020): the devices that the model serves worst count for most."""

from dataclasses import dataclass

from coordinator.strategies.strategy import Strategy
from edge_agent.core.learning.rules import Fair, LocalRule
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class QFedAvg(Strategy):
    q: float = 1

    def __post_init__(self) -> None:
        require_range(self, 0, 20, "q")

    def local_rule(self) -> LocalRule:
        return Fair(q=self.q)


PRESET = QFedAvg
