"""Between rho, which adds up over participations, and the epsilon that people read.

Noise of z times the sensitivity costs rho = 1 / (2 z**2). No amplification by sampling is claimed:
check-in is neither random nor hidden.
"""

import math
from functools import lru_cache


@lru_cache(maxsize=256)
def epsilon_for(rho: float, delta: float) -> float:
    """The conversion of Canonne, Kamath and Steinke (2020), at its best order."""

    def bound(log_excess: float) -> float:
        order = 1 + math.exp(log_excess)
        return order * rho + math.log1p(-1 / order) - math.log(delta * order) / (order - 1)

    if rho == 0 or math.isinf(rho):
        return rho
    low, high = -20.0, 30.0
    for _ in range(80):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if bound(left) < bound(right) else (left, high)
    return max(bound(low), 0)


@lru_cache(maxsize=256)
def rho_for(epsilon: float, delta: float) -> float:
    """The most that can be spent within `epsilon`."""
    low, high = 0.0, epsilon + 1
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if epsilon_for(middle, delta) <= epsilon else (low, middle)
    return low


def noise_multiplier(rho: float) -> float:
    return 1 / math.sqrt(2 * rho)
