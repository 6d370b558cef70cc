"""The discrete Gaussian, by inverting a table of 128-bit integers. No float touches a sample."""

import math
from bisect import bisect_right
from decimal import Context, Decimal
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
    thresholds, leading, guide = _table(deviation)
    random = seeded(entropy(SEED_BYTES))
    # A draw's first 16 bits nearly always decide it, and its first 64 all but always.
    first = np.frombuffer(random(2 * count), "<u2")
    magnitudes: NDArray[np.int64] = guide[first].astype(np.int64)
    undecided = np.flatnonzero(magnitudes < 0)
    more = np.frombuffer(random(8 * len(undecided)), "<u8") >> np.uint64(_GUIDE_BITS)
    draws = first[undecided].astype(np.uint64) << np.uint64(64 - _GUIDE_BITS) | more
    magnitudes[undecided] = found = np.searchsorted(leading, draws)
    for tie in np.flatnonzero(leading[found] == draws):
        magnitudes[undecided[tie]] = bisect_right(
            thresholds, int(draws[tie]) << 64 | int.from_bytes(random(8))
        )
    magnitudes *= random_signs(random, count)
    return magnitudes


@lru_cache(maxsize=8)
def _table(deviation: float) -> tuple[list[int], NDArray[np.uint64], NDArray[np.int32]]:
    """A draw's magnitude is the number of thresholds at or below it."""
    exact = Context(prec=90)
    decay = exact.exp(exact.divide(-1, exact.multiply(2, exact.power(Decimal(deviation), 2))))
    ratio = int(exact.multiply(decay, 2**_WORKING_BITS))
    squared_decay, weights = ratio * ratio >> _WORKING_BITS, [1 << _WORKING_BITS]
    for _ in range(math.ceil(_TAIL_DEVIATIONS * deviation)):
        weights.append(weights[-1] * ratio >> _WORKING_BITS)
        ratio = ratio * squared_decay >> _WORKING_BITS
    weights[0] //= 2  # Every other magnitude stands for two values.
    total = sum(weights)
    thresholds = [(running << 128) // total for running in accumulate(weights)]
    leading = np.array([min(threshold >> 64, 2**64 - 1) for threshold in thresholds], np.uint64)
    starts = np.arange(2**_GUIDE_BITS, dtype=np.uint64) << np.uint64(64 - _GUIDE_BITS)
    lowest = np.searchsorted(leading, starts)
    highest = np.searchsorted(leading, starts + np.uint64(2 ** (64 - _GUIDE_BITS) - 1), side="right")
    return thresholds, leading, np.where(lowest == highest, lowest, -1).astype(np.int32)
