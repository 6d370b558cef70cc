"""Turns a real vector into integers whose length has a hard bound, which is what noise must cover."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.hadamard import BLOCK, Rotation, padded_size
from edge_agent.core.compression.rotated import round_at_random
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.randomness import SEED_BYTES, Entropy, seeded
from edge_agent.core.settings import require

STEPS_PER_VALUE = 2
"""A vector at the bound has values of about this many integer steps. Rounding then adds 3% to the bound."""


@dataclass(frozen=True)
class Clipping:
    bound: float
    seed: bytes

    def __post_init__(self) -> None:
        require(1e-20 <= self.bound <= 1e20 and len(self.seed) == SEED_BYTES, "an impossible clip")

    def encode(self, values: Reals, entropy: Entropy) -> NDArray[np.int64]:
        """Clips, rotates and rounds. The rounding is drawn again until it is within `sensitivity`."""
        if not math.isfinite(length := norm(values)):
            raise SitOut(Reason.UPDATE_NOT_FINITE, "Training diverged: the update holds NaN or infinity.")
        shrink = self.bound / max(length, self.bound)
        scaled = (values.astype(np.float64) * (shrink * self._scale(values.size))).astype(np.float32)
        grid = Rotation(values.size, seeded(self.seed)).apply(scaled, scale=1).ravel()
        while True:
            integers = round_at_random(grid.copy(), entropy).astype(np.int64)
            if int(integers @ integers) <= sensitivity(values.size) ** 2:
                return integers

    def decode(self, total: NDArray[np.int64], size: int) -> Reals:
        grid = total.astype(np.float32).reshape(BLOCK, -1)
        return Rotation(size, seeded(self.seed)).undo(grid, scale=self._scale(size))

    def _scale(self, size: int) -> float:
        return _steps(size) / self.bound


def sensitivity(size: int) -> float:
    """In integer steps. At least 39% of roundings fit within it (Kairouz, Liu and Steinke 2021)."""
    steps, padded = _steps(size), padded_size(size)
    return math.sqrt(steps**2 + padded / 4 + steps + math.sqrt(padded) / 2)


def norm(values: Reals) -> float:
    return math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))


def _steps(size: int) -> float:
    return STEPS_PER_VALUE * math.sqrt(padded_size(size))
