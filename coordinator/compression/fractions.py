"""How much of a tensor must travel.

Sending a fraction f, scaled by 1/f, adds noise in every direction. That is harmless where training cares
about few directions, as in a network's wide layers. It is ruinous where it cares about all, as in a
regression: each value that is sent then overshoots. A total tells the two apart by its effective rank.
"""

import math

import numpy as np

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.compression.projections import Projection
from edge_agent.core.privacy.clipping import norm

SMALLEST_FRACTION, LARGEST_FRACTION = 0.04, 0.3
RANK_FACTOR = 3.5
"""The fraction is this many times the share of its possible rank that the update uses."""
FEWEST_VALUES = 2048
FEWEST_WEIGHTY_VALUES = 256
"""An update that sits in few values would be missed, or hit too hard, by a sample."""
FEWEST_ROUNDS = 10
"""A shorter task has no time to make up for a sample that proves harmful, so it tries none."""
FASTEST_FALL, BACK_OFF = 4.0, 8.0
OVERSHOOT = 0.12
"""The share of its gap that a sent value may close beyond those that weren't sent."""
WELL_EXPLAINED, FAST_SHRINKING = 0.8, 0.1
"""A total that repeats the last but is this much shorter is closing its gap too fast for a sample."""
COLLAPSE = 0.5
"""So is one that has shrunk to this share of the last, wherever it points."""
PROBE = 0.25
"""Of the sampling noise that can be foreseen, this share is left in, to see how training answers it."""

_ROWS_EXAMINED = 256
_MOST_DIRECTIONS, _WEAKEST_DIRECTION = 32, 0.1


class Fraction:
    """It starts at 1. It follows the effective rank down, and backs off for good when steps overshoot."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.value = 1.0
        self._size, self._rows = math.prod(shape), shape[0] if shape else 1
        self._floor = min(max(SMALLEST_FRACTION, FEWEST_VALUES / self._size), 1)
        self._last: Floats | None = None
        self._whole: Floats | None = None
        self._falls = self._rest = 0

    def take(self, update: Floats, projection: Projection, sent: float) -> Floats:
        """Learns from a total that was lifted from that fraction, and returns the step to take for it."""
        if self._floor == 1 or not update.any():
            return update
        last, whole = self._last, self._whole
        self._last, self._whole = update, update if sent == 1 else whole
        overshot = sent < 1 and last is not None and _overshoots(update, last, whole)
        if overshot:
            self._floor = min(BACK_OFF * max(sent, self._floor), 1)
        self._follow_rank(update, sent)
        if whole is None:
            return update
        sampled = projection.lift(projection.apply(whole), self._size)
        slope, explained = _fit(update, sampled)
        repeats = explained > WELL_EXPLAINED and slope < 1 - FAST_SHRINKING
        closing_in = last is whole and (repeats or norm(update) < COLLAPSE * norm(sampled))
        self._rest = FEWEST_ROUNDS if closing_in else max(self._rest - 1, 0)
        if self._rest:
            self.value, self._falls = 1.0, 0
        # The last whole total foretells part of this one, which then needs no sample to stand for it. In a
        # regression that is nearly all, so trying a sample on one does it next to no harm.
        if overshot or closing_in:
            return slope * whole + self._smoothed(update - slope * sampled, whole, sent)
        return update + (1 - PROBE) * slope * (whole - sampled)

    def _smoothed(self, lifted: Floats, whole: Floats, sent: float) -> Floats:
        """Along the leading directions of `whole`, a sample stands for all values. Elsewhere, for itself."""
        if sent == 1:
            return lifted
        matrix = lifted.reshape(self._rows, -1)
        left, right = _leading_directions(whole.reshape(matrix.shape), sent * min(matrix.shape) / RANK_FACTOR)
        rest = matrix - left @ (left.T @ matrix)
        rest -= rest @ right.T @ right
        return lifted - (1 - sent) * rest.ravel()

    def _follow_rank(self, update: Floats, sent: float) -> None:
        wanted = _safe_fraction(update.reshape(self._rows, -1) / np.abs(update).max(), sent)
        if self.value < wanted < 2 * self.value:  # It is a noisy estimate.
            wanted = math.sqrt(wanted * self.value)
        self._falls += 1
        # The first step down is held for a round, since overshoot shows only in the round after.
        fraction = max(wanted, self._floor, self.value / (1 if self._falls == 2 else FASTEST_FALL))
        self.value, self._falls = (fraction, self._falls) if fraction < LARGEST_FRACTION else (1.0, 0)


def _fit(values: Floats, reference: Floats) -> tuple[float, float]:
    """The slope by least squares, and the share of the energy that it explains."""
    along = float(np.einsum("i,i", values, reference, dtype=np.float64)) / (length := norm(reference) or 1)
    return along / length, (along / norm(values)) ** 2


def _leading_directions(matrix: Floats, most: float) -> tuple[Floats, Floats]:
    """Its strong singular vectors on each side, by a step of power iteration from its longest columns."""
    matrix = matrix / np.abs(matrix).max()
    longest = np.argsort(np.square(matrix).sum(axis=0))[-min(math.ceil(most), _MOST_DIRECTIONS) :]
    basis = np.linalg.qr(matrix @ (matrix.T @ matrix[:, longest]))[0]
    left, strengths, right = np.linalg.svd(basis.T @ matrix, full_matrices=False)
    strong = strengths > _WEAKEST_DIRECTION * strengths[0]
    return basis @ left[:, strong], right[strong]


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


def _overshoots(update: Floats, last: Floats, whole: Floats | None) -> bool:
    """Whether the values that were just moved now turn back, outright or against those that weren't moved."""
    seen = np.flatnonzero(update)
    now, moved = _unit(update[seen]), last[seen] != 0
    if _slope(now, _unit(last[seen]))[0] < -0.7:
        return True
    if whole is None:
        return False
    reference = _unit(whole[seen])
    (own, own_error), (other, other_error) = (
        _slope(now[group], reference[group]) for group in (moved, ~moved)
    )
    return other - own > max(OVERSHOOT * PROBE, 4.5 * math.hypot(own_error, other_error))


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
