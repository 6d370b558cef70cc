"""Roughly how many different values exist.

Noise that hides a device also hides a value that few devices hold. So a noised query counts the values
that are common enough to be seen, and says how common that is. An exact query counts them all.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from edge_agent.core.queries.findings import Z95, Figure, Finding, exactly
from edge_agent.core.queries.kind import Answer, Floats, Kind, Matches, Measure, Totals
from edge_agent.core.queries.strings import count_strings, hash_strings
from edge_agent.core.randomness import Entropy

BUCKETS, LEVELS = 512, 16
CELLS = 4096
_CLEAR_DEVIATIONS = 4.5


class AllDistinct(Kind):
    """Flajolet and Martin's sketch, read by maximum likelihood: each level is half as likely as the last."""

    def subject(self) -> str:
        return f"Different values of {self.query.column}, estimated from a sketch"

    def measures(self) -> dict[str, Measure]:
        return {"seen": Measure(self.groups * LEVELS * BUCKETS, 1.0, 1, 1.0)}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        seen = np.zeros((self.groups, LEVELS, BUCKETS), np.int64)
        for strings in map(count_strings, blocks):
            rest, buckets = np.divmod(hash_strings(strings.texts, self.stage.seed), BUCKETS)
            levels = LEVELS - 1 - np.frexp(rest % (1 << LEVELS - 1))[1]
            seen[strings.groups, levels, buckets] = 1
        return {"seen": seen.ravel()}

    def conclude(self, totals: Totals, group: int) -> Finding:
        hit = np.count_nonzero(totals["seen"].integers.reshape(-1, LEVELS, BUCKETS)[group], axis=1)
        if not hit.any():
            return Finding([exactly("distinct", 0)], {"distinct": 0})
        if hit.min() == BUCKETS:
            note = "There are more values than the sketch can count."
            return Finding([Figure("distinct", None, BUCKETS << LEVELS, None)], {"distinct": None}, note)
        chances = 0.5 ** np.minimum(np.arange(1, LEVELS + 1), LEVELS - 1) / BUCKETS
        estimate = _likeliest(hit, chances)
        information = BUCKETS * float(np.sum(chances**2 * _odds_empty(estimate * chances)))
        # The likelihood takes the number of values for a Poisson draw, whose variance isn't ours.
        figure = _figure(estimate, max(0.0, 1 / information - estimate), int(hit.sum()))
        return Finding([figure], {"distinct": figure.value})


class CommonDistinct(Kind):
    """Hashes values into cells, and counts those that stand clear of the noise and of the rare values."""

    def subject(self) -> str:
        return f"Different values of {self.query.column} that are common enough to show through the noise"

    def measures(self) -> dict[str, Measure]:
        return {"counts": self.bound.measure(self.groups * CELLS)}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        counts = np.zeros(self.groups * CELLS, np.int64)
        for strings in map(count_strings, blocks):
            cells = hash_strings(strings.texts, self.stage.seed) % CELLS
            np.add.at(counts, strings.groups * CELLS + cells, strings.rows)
        return {"counts": self.bound.release(counts, entropy)}

    def conclude(self, totals: Totals, group: int) -> Finding:
        counts = totals["counts"].values.reshape(-1, CELLS)[group]
        lower, middle = np.quantile(counts, [NormalDist().cdf(-1), 0.5])
        spread = max(totals["counts"].deviation, float(middle - lower), 1e-9)
        threshold = math.ceil(_CLEAR_DEVIATIONS * spread)
        excess = counts - counts[counts < middle + threshold].mean() - threshold
        clear = int(np.count_nonzero(excess >= 0))
        load = -math.log1p(-clear / CELLS)
        collisions = CELLS * (math.expm1(load) - load)
        # Noise carries a cell across the threshold with a chance that falls off with its distance.
        # Only the cells above it are looked at, since just below it are the luckiest of the empty ones.
        doubts = 2 * sum(NormalDist().cdf(-gap) for gap in (excess[excess >= 0] / spread).tolist())
        figure = _figure(CELLS * load, collisions + doubts, 0)
        note = (
            f"Only values that count for at least {threshold:,} rows are included; epsilon = inf takes all."
        )
        return Finding([figure], {"distinct": figure.value, "threshold": threshold}, note)

    def devices_needed(self, deviation: float) -> float:
        return _CLEAR_DEVIATIONS * deviation


def _odds_empty(load: Floats) -> Floats:
    return np.exp(-load) / -np.expm1(-load)


def _likeliest(hit: Floats, chances: Floats) -> float:
    low, high = 0.5, 1e10
    for _ in range(40):
        middle = math.sqrt(low * high)
        slope = np.sum(chances * (hit * _odds_empty(middle * chances) - (BUCKETS - hit)))
        low, high = (middle, high) if slope > 0 else (low, middle)
    return low


def _figure(estimate: float, variance: float, least: int) -> Figure:
    margin = Z95 * math.sqrt(variance)
    low = max(least, round(estimate - margin))
    return Figure("distinct", round(estimate), low, round(estimate + margin), low == 0)
