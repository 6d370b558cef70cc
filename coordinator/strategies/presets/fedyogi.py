"""FedYogi (Reddi et al. 2021): as FedAdam, but the mean of squares forgets no faster than it learns."""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies.presets.fedadam import FedAdam
from edge_agent.core.compression.hadamard import Floats


@dataclass(frozen=True, kw_only=True)
class FedYogi(FedAdam):
    def next_square(self, square: Floats, latest: Floats) -> Floats:
        towards: Floats = np.sign(latest - square)
        return square + (1 - self.beta2) * latest * towards


PRESET = FedYogi
