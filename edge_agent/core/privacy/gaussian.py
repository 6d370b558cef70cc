"""The discrete Gaussian, by inverting a table of 128-bit integers. No float touches a sample."""

import io
import math
from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadMessage
from edge_agent.core.randomness import SEED_BYTES, Entropy, random_signs, seeded

MAX_DEVIATION = 2.0**17

_TAIL_DEVIATIONS = 14
_WORKING_BITS = 256
_GUIDE_BITS = 16


def sample(count: int, deviation: float, entropy: Entropy) -> NDArray[np.int64]:
    if not 0 < deviation <= MAX_DEVIATION:
        raise BadMessage("noise too wide to sample")
    leading, trailing, guide = _table(deviation)
    random = seeded(entropy(SEED_BYTES))
    # A draw's first 16 bits nearly always decide it, and its first 64 all but always.
    first = np.frombuffer(random(2 * count), "<u2")
    magnitudes: NDArray[np.int64] = guide[first].astype(np.int64)
    undecided = np.flatnonzero(magnitudes < 0)
    more = np.frombuffer(random(8 * len(undecided)), "<u8") >> np.uint64(_GUIDE_BITS)
    draws = first[undecided].astype(np.uint64) << np.uint64(64 - _GUIDE_BITS) | more
    magnitudes[undecided] = found = np.searchsorted(leading, draws)
    for tie in np.flatnonzero(leading[found] == draws):
        tied, rest = trailing[leading == draws[tie]], np.uint64(int.from_bytes(random(8)))
        magnitudes[undecided[tie]] += np.count_nonzero(tied <= rest)
    magnitudes *= random_signs(random, count)
    return magnitudes


@lru_cache(maxsize=8)
def _table(deviation: float) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.int32]]:
    """A draw's magnitude is the number of thresholds at or below it. They come as two halves of 64 bits."""
    # From a deviation of 4 up, the weights' sum is in proportion to it, to 1e-130 (Poisson's summation).
    narrower = min(deviation, 4.0)
    total, thresholds = int(sum(_weights(narrower)) * Fraction(deviation) / Fraction(narrower)), io.BytesIO()
    for running in accumulate(_weights(deviation)):  # A list of them all could take 300 MiB.
        thresholds.write(min((running << 128) // total, 2**128 - 1).to_bytes(16))
    leading, trailing = np.frombuffer(thresholds.getbuffer(), ">u8").reshape(-1, 2).T.astype(np.uint64, "C")
    starts = np.arange(2**_GUIDE_BITS, dtype=np.uint64) << np.uint64(64 - _GUIDE_BITS)
    lowest = np.searchsorted(leading, starts)
    highest = np.searchsorted(leading, starts + np.uint64(2 ** (64 - _GUIDE_BITS) - 1), side="right")
    return leading, trailing, np.where(lowest == highest, lowest, -1).astype(np.int32)


def _weights(deviation: float) -> Iterator[int]:
    """Of each magnitude, in fixed point."""
    exact = Context(prec=90)
    decay = exact.exp(exact.divide(-1, exact.multiply(2, exact.power(Decimal(deviation), 2))))
    weight, ratio = 1 << _WORKING_BITS, int(exact.multiply(decay, 2**_WORKING_BITS))
    squared_decay = ratio * ratio >> _WORKING_BITS
    yield weight // 2  # Every other magnitude stands for two values.
    for _ in range(math.ceil(_TAIL_DEVIATIONS * deviation)):
        weight, ratio = weight * ratio >> _WORKING_BITS, ratio * squared_decay >> _WORKING_BITS
        yield weight
