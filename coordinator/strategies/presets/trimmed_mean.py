"""The trimmed mean (Yin et al. 2018): each value's highest and lowest `trim` are left out."""

import math
from dataclasses import dataclass

import numpy as np

from coordinator.strategies.combining import Combining, Singles
from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class TrimmedMean(Strategy):
    trim: float = 0.25

    def __post_init__(self) -> None:
        require_range(self, 0.001, 0.49, "trim")

    def combining(self, devices: int) -> Combining:
        return Singles(self.combine, needs=max(math.ceil(1 / self.trim), 3))

    def combine(self, updates: Floats) -> Floats:
        cut = int(self.trim * len(updates) + 1e-9)
        mean: Floats = np.sort(updates, axis=0)[cut:-cut].mean(axis=0)
        return mean


PRESET = TrimmedMean
