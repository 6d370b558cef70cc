"""How much of a tensor must travel.

Sending a fraction f, scaled by 1/f, adds noise in every direction. That is harmless where training cares
about few directions, as in a network's wide layers. It is ruinous where it cares about all, as in a
regression: each value that is sent then overshoots. A total tells the two apart by its effective rank.
"""

import math

import numpy as np

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.privacy.clipping import norm

SMALLEST_FRACTION, LARGEST_FRACTION = 0.04, 0.3
RANK_FACTOR = 3.5
"""The fraction is this many times the share of its possible rank that the update uses."""
FEWEST_VALUES = 2048
FEWEST_WEIGHTY_VALUES = 256
"""An update that sits in few values would be missed, or hit too hard, by a sample."""
FASTEST_FALL, BACK_OFF = 4.0, 8.0

_ROWS_EXAMINED = 256


class Fraction:
    """It starts at 1. It follows the effective rank down, and backs off for good when steps overshoot."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.value = 1.0
        self._size, self._rows = math.prod(shape), shape[0] if shape else 1
        self._floor = min(max(SMALLEST_FRACTION, FEWEST_VALUES / self._size), 1)
        self._earlier: list[Floats] = []
        self._falls = 0

    def learn(self, update: Floats, sent: float) -> None:
        """`update` is a total that has been lifted from that fraction, with zeros where nothing was sent."""
        if self._floor == 1 or not (peak := float(np.abs(update).max())):
            return
        if sent < 1 and self._earlier and _overshoots(update, *self._earlier):
            self._floor = min(BACK_OFF * max(sent, self._floor), 1)
        self._earlier = [update, *self._earlier[:1]]
        wanted = _safe_fraction(update.reshape(self._rows, -1) / np.float32(peak), sent)
        if wanted > self.value:
            wanted = (
                math.sqrt(wanted * self.value) if wanted < 2 * self.value else wanted
            )  # It is a noisy estimate.
        self._falls += 1
        # The first step down is held for a round, since overshoot shows only in the round after.
        fraction = max(wanted, self._floor, self.value / (1 if self._falls == 2 else FASTEST_FALL))
        self.value, self._falls = (fraction, self._falls) if fraction < LARGEST_FRACTION else (1.0, 0)


def _safe_fraction(matrix: Floats, sent: float) -> float:
    """Each sum is corrected for how lifting has inflated it, so a sample serves as well as the whole."""
    matrix = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    every = -(-len(matrix) // _ROWS_EXAMINED)
    matrix = matrix[::every]
    squares = np.square(matrix)
    fourths = float(np.vdot(squares, squares))
    if not fourths:
        return 1.0
    by_row, by_column = (float(np.square(squares.sum(axis=axis), dtype=np.float64).sum()) for axis in (1, 0))
    gram = matrix @ matrix.T
    rectangles = float(np.vdot(gram, gram)) - by_row - by_column + fourths
    energy = float(squares.sum(dtype=np.float64)) * sent
    concentration = max(rectangles, 0) + (by_row + by_column - 2 * fourths) * sent**2 + fourths * sent**3
    rank, weighty_values = energy**2 / concentration, every * energy**2 / (fourths * sent**3)
    return max(RANK_FACTOR * rank / len(matrix), FEWEST_WEIGHTY_VALUES / weighty_values)


def _overshoots(update: Floats, last: Floats, before: Floats | None = None) -> bool:
    """Whether the values that were just moved now turn back, outright or against those that weren't moved."""
    seen = np.flatnonzero(update)
    now, moved = _unit(update[seen]), last[seen] != 0
    if _slope(now, _unit(last[seen]))[0] < -0.7:
        return True
    if before is None:
        return False
    reference = _unit(before[seen])
    (own, own_error), (other, other_error) = (
        _slope(now[group], reference[group]) for group in (moved, ~moved)
    )
    return other - own > max(0.12, 4.5 * math.hypot(own_error, other_error))


def _unit(values: Floats) -> Reals:
    """Scaled so that those that aren't zero have a root mean square of 1."""
    return values.astype(np.float64) * math.sqrt(np.count_nonzero(values)) / (norm(values) or 1)


def _slope(values: Reals, reference: Reals) -> tuple[float, float]:
    """By least squares, with its standard error."""
    if np.count_nonzero(reference) < 100:
        return 0.0, math.inf
    energy = float(reference @ reference)
    slope = float(reference @ values) / energy
    return slope, norm(reference * (values - slope * reference)) / energy
