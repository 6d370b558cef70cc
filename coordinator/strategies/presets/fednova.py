"""FedNova (Wang et al. 2020): a device that takes more steps doesn't pull harder for it."""

from dataclasses import dataclass

from coordinator.strategies.strategy import Strategy
from edge_agent.core.learning.rules import LocalRule, Normalised


@dataclass(frozen=True, kw_only=True)
class FedNova(Strategy):
    def local_rule(self) -> LocalRule:
        return Normalised()


PRESET = FedNova
