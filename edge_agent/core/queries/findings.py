"""Figures with their 95% intervals."""

from dataclasses import dataclass, field
from functools import lru_cache
from statistics import NormalDist
from typing import Any

from edge_agent.core.queries.bounding import Floats, Integers

Z95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Total:
    """A segment summed over devices."""

    integers: Integers
    scale: int
    integer_deviation: float

    @property
    def values(self) -> Floats:
        return self.integers / self.scale

    @property
    def deviation(self) -> float:
        return self.integer_deviation / self.scale

    def count(self, label: str, place: int, *, among: int = 1) -> "Figure":
        """Noisy counts may be negative: raising them to 0 would bias any sum of them."""
        if not self.deviation and self.scale == 1:
            return exactly(label, int(self.integers[place]))
        value, margin = int(self.integers[place]) / self.scale, Z95 * self.deviation
        low, high = (round(max(0.0, end), 2) for end in (value - margin, value + margin))
        return Figure(label, round(value, 2), low, high, value < noise_ceiling(self.deviation, among))


@dataclass(frozen=True)
class Figure:
    label: str
    value: float | None
    low: float | None
    high: float | None
    noise: bool = False
    """Noise alone could have produced it."""
    aside: bool = False
    """It has another unit than the main figures, so it doesn't share their axis."""


@dataclass(frozen=True)
class Finding:
    """One group's figures, and the same under the names that a program would look for."""

    figures: list[Figure]
    named: dict[str, Any] = field(default_factory=dict)
    note: str = ""


def exactly(label: str, value: float | None) -> Figure:
    return Figure(label, value, value, value)


@lru_cache(maxsize=16)
def noise_ceiling(deviation: float, cells: int) -> float:
    """Noise passes this in any of so many empty cells only one time in twenty."""
    return deviation * NormalDist().inv_cdf(1 - 0.05 / cells)
