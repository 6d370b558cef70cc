"""SCAFFOLD (Karimireddy et al. 2020, option II): each step is corrected for the device's own drift."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from coordinator.strategies.average import Average
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.strategies.strategy import Strategy
from edge_agent.core.learning.lesson import blend, zeros_like
from edge_agent.core.learning.rules import Corrected, LocalRule


@dataclass(frozen=True, kw_only=True)
class Scaffold(Strategy):
    needs_fleet = True

    def local_rule(self) -> LocalRule:
        return Corrected()

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """The control must stay the mean of the devices' own, so both sides start again from zero."""
        return replace(checkpoint, models=[checkpoint.weights, zeros_like(checkpoint.weights)])

    def advance(
        self, before: Checkpoint, average: Average, *, statistics: Collection[str], fleet: int
    ) -> Checkpoint:
        of_model = replace(average, updates={0: average.updates[0]})
        after = super().advance(before, of_model, statistics=statistics, fleet=fleet)
        share = average.devices / max(fleet, average.devices)
        return replace(
            after, models=[after.weights, blend((1, before.models[1]), (share, average.updates[1]))]
        )


PRESET = Scaffold
