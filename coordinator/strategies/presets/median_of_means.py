"""The median of masked groups' means (Chen et al. 2017). It holds while most groups have no bad device."""

from dataclasses import dataclass

from coordinator.strategies.combining import Combining, Groups
from coordinator.strategies.presets.median import coordinate_median
from coordinator.strategies.strategy import Strategy
from edge_agent.core.masking.graph import MAX_COHORT, MIN_COHORT
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class MedianOfMeans(Strategy):
    group: int = MIN_COHORT

    def __post_init__(self) -> None:
        require_range(self, 1, MAX_COHORT, "group")

    def combining(self, devices: int) -> Combining:
        return Groups(coordinate_median, self.group, devices // self.group)


PRESET = MedianOfMeans
