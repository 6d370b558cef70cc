"""Shamir's secret sharing of 32-byte secrets, on Python integers. It is not constant-time."""

import math
from functools import lru_cache

from edge_agent.core.randomness import SEED_BYTES, Entropy

PRIME = 2**256 + 297
SHARE_BYTES = 33
_COEFFICIENT_BYTES = 48  # 128 spare bits make the bias of reducing modulo the prime negligible.


def split(secret: bytes, *, holders: int, threshold: int, entropy: Entropy) -> list[bytes]:
    """A share for each holder. Any `threshold` of them give the secret; fewer say nothing about it."""
    coefficients = [int.from_bytes(entropy(_COEFFICIENT_BYTES)) % PRIME for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret))
    shares = []
    for point in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares.append((value % PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: dict[int, bytes]) -> bytes:
    """`shares` go by their holder's place, from 0. Too few or false shares give a wrong secret."""
    weights = _lagrange_weights(tuple(place + 1 for place in shares))
    value = sum(
        weight * int.from_bytes(share) for weight, share in zip(weights, shares.values(), strict=True)
    )
    return (value % PRIME).to_bytes(SHARE_BYTES)[-SEED_BYTES:]


@lru_cache(maxsize=8)  # Nearly every secret of a sum is rebuilt from the same holders.
def _lagrange_weights(points: tuple[int, ...]) -> list[int]:
    return [
        math.prod(other for other in points if other != point)
        * pow(math.prod(other - point for other in points if other != point), -1, PRIME)
        % PRIME
        for point in points
    ]
