"""The exact mean and deviation of several columns, with no range given."""

import math
from collections.abc import Iterable

import numpy as np

from edge_agent.core.queries.findings import Finding, exactly
from edge_agent.core.queries.kind import Answer, Floats, Kind, Matches, Measure, Totals
from edge_agent.core.queries.power_sums import WIDTH, PowerSums
from edge_agent.core.randomness import Entropy


class Moments(Kind):
    def subject(self) -> str:
        return f"Mean and standard deviation of {', '.join(self.query.columns)}"

    def measures(self) -> dict[str, Measure]:
        return {"sums": self.bound.measure(self.groups * len(self.query.measured) * WIDTH)}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        sums = [[PowerSums() for _ in self.query.measured] for _ in range(self.groups)]
        for block in blocks:
            for group in set(block.groups.tolist()):
                for column, cells in zip(sums[group], block.cells, strict=True):
                    column.add(self._clamp(cells[block.groups == group]))
        return {"sums": np.array([column.encode() for row in sums for column in row], np.int64).ravel()}

    def _clamp(self, cells: Floats) -> Floats:
        if not self.query.range:
            return cells
        low, high = self.query.range
        return np.where(np.isfinite(cells), np.clip(cells, low, high), np.nan)

    def _sums(self, totals: Totals, group: int) -> list[PowerSums]:
        width = len(self.query.measured)
        return [PowerSums.decode(totals["sums"].integers, group * width + place) for place in range(width)]

    def conclude(self, totals: Totals, group: int) -> Finding:
        sums = self._sums(totals, group)
        means = [column.mean for column in sums]
        deviations = [column.variance and math.sqrt(column.variance) for column in sums]
        figures = [
            exactly(f"{name} {word}", value)
            for name, *pair in zip(self.query.columns, means, deviations, strict=True)
            for word, value in zip(("mean", "deviation"), pair, strict=True)
        ]
        counts = {"counts": [column.count for column in sums], "missing": [column.missing for column in sums]}
        named = {"columns": list(self.query.columns), "means": means, "deviations": deviations}
        return Finding(figures, {**named, **counts})
