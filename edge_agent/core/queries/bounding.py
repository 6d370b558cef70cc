"""Turns a device's tallies into integers that one protected unit can move only so far."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.privacy.measure import Measure as Measure
from edge_agent.core.randomness import Entropy

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# Integer steps to a protected unit: enough that each of 10,000 devices' shares of the noise spans several.
STEPS = 2048


@dataclass(frozen=True)
class Bound:
    """A device with more than `max_rows` rows is scaled down to count as that many.

    Unlike sampling rows, this adds no error of its own and weighs a row alike at every stage.
    """

    noised: bool
    max_rows: int | None

    @property
    def scale(self) -> int:
        """The integer that stands for one row."""
        return math.ceil(STEPS / (self.max_rows or 1)) if self.noised else 1

    @property
    def limit(self) -> int:
        return self.scale * (self.max_rows or 1)

    def measure(self, size: int, share: float = 1.0) -> Measure:
        return Measure(size, float(self.limit), self.limit if self.max_rows else None, share)

    def weight(self, rows: int) -> float:
        return self.max_rows / rows if self.max_rows and rows > self.max_rows else 1.0

    def release(self, counts: Integers, entropy: Entropy, *, rows: int | None = None) -> Integers:
        """For tallies to which each of `rows` rows added at most 1, in one place."""
        weight = self.weight(int(counts.sum()) if rows is None else rows)
        return counts * self.scale if weight == 1 else self.apportion(counts * weight, entropy)

    def apportion(self, amounts: NDArray[np.floating], entropy: Entropy) -> Integers:
        """Rounds without bias. Rounding the running total keeps the magnitudes' sum within the limit."""
        running = np.floor(np.cumsum(np.abs(amounts)) * self.scale + uniform(entropy, 1))
        steps = np.diff(np.minimum(running, self.limit), prepend=0)
        return np.asarray(np.copysign(steps, amounts), np.int64)

    def release_with_missing(self, counts: Integers, missing: Integers, entropy: Entropy) -> Integers:
        """Both in one segment, where missing cells take only the weight that the others leave over."""
        rows, gaps = int(counts.sum()), int(missing.sum())
        if self.max_rows is None or rows + gaps <= self.max_rows:
            return np.concatenate([counts, missing]) * self.scale
        spare = max(0, self.max_rows - rows) / max(1, gaps)
        return self.apportion(np.concatenate([counts * self.weight(rows), missing * spare]), entropy)


def uniform(entropy: Entropy, count: int) -> Floats:
    return np.frombuffer(entropy(4 * count), "<u4").astype(np.float64) / 2.0**32
