"""Counts, sums and sums of squares at any magnitude, as fixed-point numbers split into limbs."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries.bounding import Floats, Integers
from edge_agent.core.queries.query import MAX_NUMBER

_ONE = 1 << 200
_LIMB_BITS = 44
# Enough for the fraction, the square of the largest number, and 2**40 rows.
_LIMBS = 12
WIDTH = 2 + 2 * _LIMBS


@dataclass
class PowerSums:
    count: int = 0
    missing: int = 0
    first: int = 0
    second: int = 0

    def add(self, cells: Floats) -> None:
        values = cells[np.isfinite(cells)]
        self.missing += len(cells) - len(values)
        if not len(values):
            return
        if np.abs(values).max() > MAX_NUMBER:
            raise SitOut(Reason.DATA_NOT_FINITE, f"A number is beyond {MAX_NUMBER:g}. Correct or remove it.")
        # Offsets from one of the values, so that a large mean doesn't swallow a small spread.
        origin, offsets = _fixed(values[0]), values - values[0]
        shifted = _fixed(math.fsum(offsets.tolist()))
        self.count += len(values)
        self.first += _exact_sum(values.tolist())
        self.second += _fixed(offsets @ offsets) + origin * (2 * shifted + origin * len(values)) // _ONE

    def encode(self) -> list[int]:
        return [self.count, self.missing, *_split(self.first), *_split(self.second)]

    @classmethod
    def decode(cls, totals: Integers, place: int) -> "PowerSums":
        count, missing, *limbs = totals[place * WIDTH : (place + 1) * WIDTH].tolist()
        return cls(count, missing, _join(limbs[:_LIMBS]), _join(limbs[_LIMBS:]))

    @property
    def total(self) -> float:
        return self.first / _ONE

    @property
    def mean(self) -> float | None:
        return self.first / (_ONE * self.count) if self.count > 0 else None

    @property
    def variance(self) -> float | None:
        if self.count <= 0:
            return None
        scale = _ONE * self.count
        return max(0.0, float(Fraction(self.second, scale) - Fraction(self.first, scale) ** 2))


def _fixed(value: float) -> int:
    return int(math.ldexp(value, _ONE.bit_length() - 1))


def _exact_sum(values: list[float]) -> int:
    """With what rounding the sum to a float lost, on which the variance depends."""
    rounded = math.fsum(values)
    return _fixed(rounded) + _fixed(math.fsum([*values, -rounded]))


def _split(number: int) -> list[int]:
    sign = -1 if number < 0 else 1
    return [sign * ((abs(number) >> limb * _LIMB_BITS) % (1 << _LIMB_BITS)) for limb in range(_LIMBS)]


def _join(limbs: list[int]) -> int:
    return sum(value << limb * _LIMB_BITS for limb, value in enumerate(limbs))
