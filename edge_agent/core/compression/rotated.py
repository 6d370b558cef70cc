"""The lossy codec: rotate, scale, round at random and wrap into a narrow ring.

Nothing saturates. One device's values may wrap freely, since only the total has to fit. To learn whether it
did, each device also sends an exact sketch of its integers, which the coordinator holds against the total.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.hadamard import BLOCK, Floats, Rotation, padded_size
from edge_agent.core.errors import BadSum
from edge_agent.core.masking.ring import Integers, Ring
from edge_agent.core.randomness import SEED_BYTES, Entropy, random_signs, seeded
from edge_agent.core.settings import require

MIN_BITS, MAX_BITS = 2, 24
WRAP_TOLERANCE = 0.05
"""The share of a total's energy that wrapped values may account for."""

_BUCKETS = 16


@dataclass(frozen=True)
class Rotated:
    size: int
    scale: float
    bits: int
    seed: bytes

    def __post_init__(self) -> None:
        require(MIN_BITS <= self.bits <= MAX_BITS and len(self.seed) == SEED_BYTES, "an impossible codec")

    @property
    def rings(self) -> list[Ring]:
        return [Ring(self.bits, padded_size(self.size)), Ring(32, _BUCKETS)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        public = seeded(self.seed)
        grid = Rotation(self.size, public).apply(values, scale=self.scale).ravel()
        integers = round_at_random(grid, entropy)
        return [integers, _sketch(integers, public)]

    def decode(self, sums: list[Integers], devices: int) -> Reals:
        public = seeded(self.seed)
        rotation = Rotation(self.size, public)
        total, sketch = sums
        grid = total.astype(np.float32).reshape(BLOCK, -1)
        energy = float(np.square(grid).sum(dtype=np.float64))
        wrapped = np.square(sketch - _sketch(total.astype(np.int32), public), dtype=np.float64).sum()
        if wrapped > WRAP_TOLERANCE * energy or energy > grid.size * (2**self.bits / 5) ** 2:
            raise BadSum("the sum wrapped around its ring")
        return rotation.undo(grid, scale=self.scale)

    def unevenness(self, total: Integers) -> float:
        """How much larger the fullest block of a total is than the average one, by root mean square."""
        energies = np.square(total.reshape(BLOCK, -1), dtype=np.float32).sum(axis=0)
        return float(np.sqrt(energies.max() / energies.mean())) if energies.any() else 1.0


def round_at_random(values: Floats, entropy: Entropy) -> NDArray[np.int32]:
    """Adds 256ths at random and drops the fraction, which leaves a bias of under 1/512. Uses up `values`."""
    dither = np.frombuffer(seeded(entropy(SEED_BYTES))(values.size), np.uint8).astype(np.float32)
    dither += np.float32(0.5)
    dither *= np.float32(1 / 256)
    values += dither
    return np.floor(values, out=values).astype(np.int32)


def _sketch(integers: NDArray[np.int32], public: Entropy) -> NDArray[np.int32]:
    """Linear in `integers`, and on average of the same energy."""
    signed = integers * random_signs(public, integers.size)
    sketch: NDArray[np.int32] = signed.reshape(_BUCKETS, -1).sum(axis=1, dtype=np.int32)
    return sketch
