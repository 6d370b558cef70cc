"""FedBuff (Nguyen et al. 2022): devices train at their own pace, and the server steps as updates come."""

from dataclasses import dataclass

from coordinator.strategies.combining import Buffer, Combining
from coordinator.strategies.strategy import Strategy
from edge_agent.core.masking.graph import MAX_COHORT, MIN_COHORT
from edge_agent.core.settings import require, require_range


@dataclass(frozen=True, kw_only=True)
class FedBuff(Strategy):
    buffer: int = MIN_COHORT
    group: int = MIN_COHORT
    staleness: float = 0.5

    def __post_init__(self) -> None:
        require_range(self, 1, MAX_COHORT, "buffer", "group")
        require_range(self, 0, 10, "staleness")

    def combining(self, devices: int) -> Combining:
        require(
            max(self.buffer, self.group) <= devices,
            f"`buffer` and `group` can't be above `devices_per_round` ({devices}), "
            "which is how many train at once.",
        )
        return Buffer(
            self.group, devices // self.group, self.buffer, lambda missed: (1 + missed) ** -self.staleness
        )


PRESET = FedBuff
