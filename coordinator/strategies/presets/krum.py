"""Krum (Blanchard et al. 2017): the update nearest its neighbours. Multi-Krum averages the best `keep`."""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies.combining import Combining, Singles
from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.masking.graph import MAX_COHORT
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class Krum(Strategy):
    faulty: int = 1
    keep: int = 1

    def __post_init__(self) -> None:
        require_range(self, 1, MAX_COHORT, "faulty", "keep")

    def combining(self, devices: int) -> Combining:
        return Singles(self.combine, needs=max(2 * self.faulty + 3, self.faulty + self.keep))

    def combine(self, updates: Floats) -> Floats:
        exact = updates.astype(np.float64)
        products = exact @ exact.T
        distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
        scores = np.sort(distances, axis=1)[:, 1 : len(updates) - self.faulty - 1].sum(axis=1)
        mean: Floats = updates[np.argsort(scores)[: self.keep]].mean(axis=0)
        return mean


PRESET = Krum
