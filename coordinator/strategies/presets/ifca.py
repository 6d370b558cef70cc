"""IFCA (Ghosh et al. 2020): several models, each trained by the devices that it suits best."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from coordinator.strategies.average import Average
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.strategies.strategy import Strategy
from edge_agent.core.learning.rules import Clustered, LocalRule

PATIENCE = 3
"""A model that too few devices choose for this many rounds starts again, as a copy of the most popular."""


@dataclass(frozen=True, kw_only=True)
class Ifca(Strategy):
    clusters: int = 2

    def local_rule(self) -> LocalRule:
        return Clustered(clusters=self.clusters)

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, models=(checkpoint.models * self.clusters)[: self.clusters])

    def advance(
        self, before: Checkpoint, average: Average, *, statistics: Collection[str], fleet: int
    ) -> Checkpoint:
        after = super().advance(before, average, statistics=statistics, fleet=fleet)
        zeros = np.zeros(self.clusters, np.float32)
        earlier = before.memory.get("clusters", {"idle": zeros, "popularity": zeros})
        idle = (earlier["idle"] + 1) * np.array(
            [slot not in average.updates for slot in range(self.clusters)]
        )
        popularity = (earlier["popularity"] + np.array(average.members, np.float32)) / 2
        main = int(popularity.argmax())
        models = [after.models[main if rounds >= PATIENCE else slot] for slot, rounds in enumerate(idle)]
        return Checkpoint(
            models, after.memory | {"clusters": {"idle": idle % PATIENCE, "popularity": popularity}}, main
        )


PRESET = Ifca
