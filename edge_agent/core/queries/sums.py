"""The sum, or the mean and variance, of a column whose values are clamped to a stated range."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np

from edge_agent.core.queries.findings import Z95, Figure, Finding, exactly, noise_ceiling
from edge_agent.core.queries.kind import Answer, Floats, Integers, Kind, Matches, Measure, Totals
from edge_agent.core.queries.moments import Moments
from edge_agent.core.queries.query import Query
from edge_agent.core.randomness import Entropy, random_integer

# Rows are added as integers this fine, so that no row changes how another is rounded.
_FINE = 1 << 30


class ExactSums(Moments):
    def subject(self) -> str:
        return _subject(self.query)

    def conclude(self, totals: Totals, group: int) -> Finding:
        (sums,) = self._sums(totals, group)
        values = {"sum": sums.total}
        averages = {"mean": sums.mean, "variance": sums.variance}
        named = {**(values if self.query.kind == "sum" else averages), "count": sums.count}
        return _finding([exactly(*item) for item in {**named, "missing": sums.missing}.items()])


class _NoisedSums(Kind):
    shares: ClassVar[dict[str, float]]

    @abstractmethod
    def _terms(self, values: Floats) -> dict[str, Floats]:
        """What each row adds to each segment, from -1 to 1."""

    def subject(self) -> str:
        return _subject(self.query)

    def measures(self) -> dict[str, Measure]:
        return {
            name: self.bound.measure(self.groups * (2 if name == "counts" else 1), share)
            for name, share in self.shares.items()
        }

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        counts, missing = np.zeros((2, self.groups), np.int64)
        sums = {name: np.zeros(self.groups, np.int64) for name in self.shares if name != "counts"}
        low, high = self.query.range
        for block in blocks:
            present = np.isfinite(block.cells[0])
            groups = block.groups[present]
            counts += np.bincount(groups, minlength=self.groups)
            missing += np.bincount(block.groups[~present], minlength=self.groups)
            for name, terms in self._terms(block.cells[0][present].clip(low, high)).items():
                np.add.at(sums[name], groups, np.rint(terms.clip(-1, 1) * _FINE).astype(np.int64))
        released = {name: self._release(fine, int(counts.sum()), entropy) for name, fine in sums.items()}
        return {"counts": self.bound.release_with_missing(counts, missing, entropy), **released}

    def _release(self, fine: Integers, rows: int, entropy: Entropy) -> Integers:
        if self.bound.max_rows:
            return self.bound.apportion(fine * (self.bound.weight(rows) / _FINE), entropy)
        step = _FINE // self.bound.scale
        return (fine + random_integer(entropy) % step) // step

    def _counts(self, totals: Totals, group: int) -> list[Figure]:
        return [
            totals["counts"].count(label, place * self.groups + group, among=2 * self.groups)
            for place, label in enumerate(("count", "missing"))
        ]


class Sum(_NoisedSums):
    shares: ClassVar = {"sums": 0.85, "counts": 0.15}

    @property
    def _reach(self) -> float:
        return max(map(abs, self.query.range))

    def _terms(self, values: Floats) -> dict[str, Floats]:
        return {"sums": values / self._reach}

    def conclude(self, totals: Totals, group: int) -> Finding:
        value = float(totals["sums"].values[group]) * self._reach
        margin = Z95 * totals["sums"].deviation * self._reach
        figure = Figure("sum", value, value - margin, value + margin, abs(value) < margin)
        return _finding([figure, *self._counts(totals, group)])


class Mean(_NoisedSums):
    """The range is mapped to -1..1, which halves the noise that a range starting at 0 would need."""

    shares: ClassVar = {"counts": 0.25, "sums": 0.55, "squares": 0.2}

    def _terms(self, values: Floats) -> dict[str, Floats]:
        low, high = self.query.range
        centred = 2 * (values - low) / (high - low) - 1
        return {"sums": centred, "squares": 2 * centred**2 - 1}

    def conclude(self, totals: Totals, group: int) -> Finding:
        low, high = self.query.range
        half = (high - low) / 2
        count, first, second = (float(totals[name].values[group]) for name in self.shares)
        on_count, on_first, on_second = (totals[name].deviation for name in self.shares)
        if count <= noise_ceiling(on_count, 2 * self.groups):
            unknown = [Figure("mean", None, low, high, True), Figure("variance", None, 0.0, half**2, True)]
            return _finding([*unknown, *self._counts(totals, group)])
        mean, square = first / count, second / count
        means = (mean, *_ratio_interval(first, on_first, count, on_count))
        variance = (square + 1) / 2 - mean**2
        spread = math.hypot(on_second / 2, 2 * mean * on_first, (2 * mean**2 - square / 2) * on_count) / count
        variances = (variance, variance - Z95 * spread, variance + Z95 * spread)
        figures = [
            _figure("mean", low + half * (np.clip(means, -1, 1) + 1), False),
            _figure("variance", half**2 * np.clip(variances, 0, 1), variances[1] < 0),
        ]
        return _finding([*figures, *self._counts(totals, group)])


def _ratio_interval(top: float, on_top: float, bottom: float, on_bottom: float) -> tuple[float, float]:
    """Fieller's interval, which stays right when the denominator is itself noisy."""
    square = bottom**2 - (Z95 * on_bottom) ** 2
    if square <= 0:
        return -math.inf, math.inf
    root = Z95 * math.sqrt(on_top**2 * square + (on_bottom * top) ** 2)
    return (top * bottom - root) / square, (top * bottom + root) / square


def _figure(label: str, numbers: Floats, noise: bool) -> Figure:
    value, low, high = numbers.tolist()
    return Figure(label, value, low, high, noise)


def _finding(figures: list[Figure]) -> Finding:
    asides = [replace(figure, aside=True) for figure in figures[1:]]
    return Finding([figures[0], *asides], {figure.label: figure.value for figure in figures})


def _subject(query: Query) -> str:
    low, high = query.range
    return f"{query.kind.title()} of {query.column}, each value clamped to {low:.12g} to {high:.12g}"
