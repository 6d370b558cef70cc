"""FedAdam (Reddi et al. 2021): the squared updates are a moving mean."""

from dataclasses import dataclass

from coordinator.strategies.presets.fedadagrad import FedAdagrad
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.settings import require_range


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAdagrad):
    beta1: float = 0.9
    beta2: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, 0, 0.9999, "beta2")

    def next_square(self, square: Floats, latest: Floats) -> Floats:
        return self.beta2 * square + (1 - self.beta2) * latest


PRESET = FedAdam
