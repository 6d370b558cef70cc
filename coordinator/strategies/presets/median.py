"""The coordinate-wise median (Yin et al. 2018)."""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies.combining import Combining, Singles
from coordinator.strategies.strategy import Strategy
from edge_agent.core.compression.hadamard import Floats


@dataclass(frozen=True, kw_only=True)
class Median(Strategy):
    def combining(self, devices: int) -> Combining:
        return Singles(coordinate_median)


def coordinate_median(updates: Floats) -> Floats:
    ordered, count = np.sort(updates, axis=0), len(updates)  # Quicker than np.median on short columns.
    middle: Floats = ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2
    return middle


PRESET = Median
