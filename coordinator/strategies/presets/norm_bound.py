"""Norm bounding (Sun et al. 2019): no update is longer than `bound`, by default the round's median length."""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies.combining import Combining, Singles
from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.settings import require


@dataclass(frozen=True, kw_only=True)
class NormBound(Strategy):
    bound: float | None = None

    def __post_init__(self) -> None:
        require(self.bound is None or 0 < self.bound < 1e30, "`bound` must be above 0.")

    def combining(self, devices: int) -> Combining:
        return Singles(self.combine)

    def combine(self, updates: Floats) -> Floats:
        lengths = np.sqrt(np.einsum("ij,ij->i", updates, updates, dtype=np.float64))
        factors = np.minimum((self.bound or np.median(lengths)) / np.maximum(lengths, 1e-30), 1)
        mean: Floats = (factors / len(updates)).astype(np.float32) @ updates
        return mean


PRESET = NormBound
