"""How much noise a sum gets, and each device's part of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.privacy import gaussian
from edge_agent.core.privacy.accounting import noise_multiplier
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import require

SMALLEST_DEVIATION = 2.0
"""From here up, a sum of discrete Gaussians is as good as one, to 1e-16 a value."""


@dataclass(frozen=True)
class Noise:
    rho: float
    """What one upload costs a device."""
    task_rho: float
    """What the whole task may cost it. The device holds the task to this itself."""
    central: bool = False
    """The coordinator adds the noise, and has to be trusted to."""

    def __post_init__(self) -> None:
        require(1e-12 <= self.rho <= self.task_rho * (1 + 1e-9) < math.inf, "an impossible privacy charge")

    def deviation(self, measure: Measure, *, adders: int) -> float:
        """Of each adder's part, such that the parts of `adders` alone are enough."""
        enough = measure.sensitivity * noise_multiplier(self.rho * measure.share) / math.sqrt(adders)
        return max(enough, SMALLEST_DEVIATION)

    def draw(
        self, measures: Mapping[str, Measure], entropy: Entropy, *, adders: int
    ) -> dict[str, NDArray[np.int64]]:
        require(
            sum(measure.share for measure in measures.values()) <= 1 + 1e-9, "shares of more than the charge"
        )
        return {
            name: gaussian.sample(measure.size, self.deviation(measure, adders=adders), entropy)
            for name, measure in measures.items()
        }
