"""Rows in each numeric bin or named category, with `other` and `missing` apart."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.queries.findings import Finding
from edge_agent.core.queries.kind import Answer, Floats, Kind, Matches, Measure, Totals
from edge_agent.core.randomness import Entropy


class Histogram(Kind):
    @property
    def _bins(self) -> int:
        return len(self.query.categories) or len(self.query.bins) - 1

    def subject(self) -> str:
        return f"Histogram of {self.query.column}"

    def measures(self) -> dict[str, Measure]:
        return {"counts": self.bound.measure(self.groups * (self._bins + 2))}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        width = self._bins + 2
        counts = np.zeros(self.groups * width, np.int64)
        for block in blocks:
            counts += np.bincount(block.groups * width + self._places(block.cells[0]), minlength=len(counts))
        return {"counts": self.bound.release(counts, entropy)}

    def _places(self, values: Floats) -> NDArray[np.intp]:
        places = values
        if edges := self.query.bins:
            # The last bin is closed, as in numpy.histogram.
            places = np.searchsorted(edges, values, side="right") - 1.0 - (values == edges[-1])
        places = np.where(places < 0, self._bins, places)
        return np.where(np.isfinite(values), places, self._bins + 1).astype(np.intp)

    def conclude(self, totals: Totals, group: int) -> Finding:
        bins = [f"{low:.12g} to {high:.12g}" for low, high in pairwise(self.query.bins)]
        labels = [*bins, *map(str, self.query.categories), "(other)", "(missing)"]
        figures = [
            totals["counts"].count(label, group * len(labels) + place, among=self.groups * len(labels))
            for place, label in enumerate(labels)
        ]
        *counts, other, missing = (figure.value for figure in figures)
        domain = {"bins": list(self.query.bins)} if bins else {"categories": list(self.query.categories)}
        return Finding(figures, {**domain, "counts": counts, "other": other, "missing": missing})
