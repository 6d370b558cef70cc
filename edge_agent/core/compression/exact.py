"""Codecs that lose nothing that matters: for integers, tensors of a known size, and numbers of any size."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadSum
from edge_agent.core.masking.ring import Integers, Ring
from edge_agent.core.randomness import Entropy

Reals = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Counts:
    """Integers as they are."""

    size: int
    bits: int

    @property
    def rings(self) -> list[Ring]:
        return [Ring(self.bits, self.size)]

    def encode(self, values: NDArray[Any], entropy: Entropy) -> list[Integers]:
        return [values]

    def decode(self, sums: list[Integers], devices: int) -> NDArray[Any]:
        return sums[0].astype(np.int64)


@dataclass(frozen=True)
class FixedPoint:
    """Values times `scale`, rounded into a wide ring."""

    size: int
    scale: float
    bits: int = 64

    @property
    def rings(self) -> list[Ring]:
        return [Ring(self.bits, self.size)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        return [np.rint(values.astype(np.float64) * self.scale).astype(np.int64)]

    def decode(self, sums: list[Integers], devices: int) -> Reals:
        return sums[0] / self.scale


_LIMB_BITS, _LIMBS, _FRACTION_BITS = 45, 10, 150


@dataclass(frozen=True)
class WideRange:
    """A few numbers from 2**-150 to 2**299, with no scale to guess: counts, losses and squared norms.

    Each is cut into 45-bit limbs, which are summed apart. The rest of a limb's 64 bits is room for carries.
    """

    size: int

    @property
    def rings(self) -> list[Ring]:
        return [Ring(64, self.size * _LIMBS)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        limbs: list[int] = []
        for value in values.tolist():
            whole = round(math.ldexp(value, _FRACTION_BITS))
            limbs += [whole >> _LIMB_BITS * limb & (2**_LIMB_BITS - 1) for limb in range(_LIMBS - 1)]
            limbs.append(whole >> _LIMB_BITS * (_LIMBS - 1))
        return [np.array(limbs, np.int64)]

    def decode(self, sums: list[Integers], devices: int) -> Reals:
        rows: list[list[int]] = sums[0].reshape(self.size, _LIMBS).tolist()
        if any(abs(limb) > devices << _LIMB_BITS for row in rows for limb in row):
            raise BadSum("the sum holds rubbish")
        wholes = (sum(limb << _LIMB_BITS * place for place, limb in enumerate(row)) for row in rows)
        return np.array([float(Fraction(whole, 2**_FRACTION_BITS)) for whole in wholes])
