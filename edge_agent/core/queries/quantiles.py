"""Quantiles from a two-level histogram over a stated range.

A rank is then the sum of a few coarse cells and a few fine ones, and gathers little noise.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edge_agent.core.queries.findings import Z95, Figure, Finding
from edge_agent.core.queries.kind import Answer, Floats, Kind, Matches, Measure, Totals
from edge_agent.core.randomness import Entropy

COARSE, BRANCHES = 40, 50
FINE = COARSE * BRANCHES


class Quantiles(Kind):
    def subject(self) -> str:
        low, high = self.query.range
        return f"Quantiles of {self.query.column}, each value clamped to {low:.12g} to {high:.12g}"

    def measures(self) -> dict[str, Measure]:
        return {
            "coarse": self.bound.measure(self.groups * (COARSE + 1), 0.5),
            "fine": self.bound.measure(self.groups * FINE, 0.5),
        }

    @property
    def _edges(self) -> Floats:
        low, high = self.query.range
        return np.append(low + (high - low) * np.arange(FINE) / FINE, high)

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        fine, missing = np.zeros(self.groups * FINE, np.int64), np.zeros(self.groups, np.int64)
        inner_edges = self._edges[1:-1]
        for block in blocks:
            present = np.isfinite(block.cells[0])
            places = np.searchsorted(inner_edges, block.cells[0][present], side="right")
            fine += np.bincount(block.groups[present] * FINE + places, minlength=len(fine))
            missing += np.bincount(block.groups[~present], minlength=self.groups)
        coarse = self.bound.release_with_missing(fine.reshape(-1, BRANCHES).sum(axis=1), missing, entropy)
        return {"coarse": coarse, "fine": self.bound.release(fine, entropy)}

    def conclude(self, totals: Totals, group: int) -> Finding:
        coarse = totals["coarse"].values[group * COARSE : (group + 1) * COARSE]
        fine = totals["fine"].values.reshape(-1, COARSE, BRANCHES)[group]
        # Least squares: the levels have equal noise, and should agree.
        fine = fine + ((coarse - fine.sum(axis=1)) / (BRANCHES + 1))[:, None]
        ranks = np.append(0.0, np.cumsum(fine))
        deviation = max(totals["coarse"].deviation, totals["fine"].deviation)
        figures = [self._quantile(share, ranks, deviation) for share in self.query.quantiles]
        missing = totals["coarse"].count("missing", self.groups * COARSE + group, among=self.groups)
        named = {
            "quantiles": list(self.query.quantiles),
            "values": [figure.value for figure in figures],
            "count": round(float(ranks[-1]), 2) if self.stage.noised else int(ranks[-1]),
            "missing": missing.value,
        }
        return Finding([*figures, replace(missing, aside=True)], named)

    def _quantile(self, share: float, ranks: Floats, deviation: float) -> Figure:
        """The interval ends at the nearest edges whose ranks are clearly too low and too high."""
        label, edges, target = f"{100 * share:.6g}%", self._edges, share * ranks[-1]
        if ranks[-1] <= _count_needed(deviation):
            return Figure(label, None, float(edges[0]), float(edges[-1]), self.stage.noised)
        rising = np.sort(ranks)
        above = int(np.clip(np.searchsorted(rising, target), 1, FINE))
        value = np.interp(target, rising[above - 1 : above + 1], edges[above - 1 : above + 1])
        margins = Z95 * deviation * _rank_spread(share)
        low = edges[:above][(ranks < target - margins)[:above]].max(initial=edges[0])
        high = edges[above:][(ranks >= target + margins)[above:]].min(initial=edges[-1])
        # So near an end, the rank can't be told from that of the smallest or largest value.
        is_noise = min(share, 1 - share) * ranks[-1] < margins[above]
        return Figure(label, float(value), float(low), float(high), bool(is_noise))

    def devices_needed(self, deviation: float) -> float:
        return _count_needed(deviation * math.sqrt(2))


def _count_needed(deviation: float) -> float:
    """Below this, even the median's interval spans every rank."""
    return 2 * Z95 * deviation * float(_rank_spread(0.5).max())


def _rank_spread(share: float) -> Floats:
    """At each edge, the deviation of its rank less `share` of the count, for noise of deviation 1."""
    before, part = np.divmod(np.arange(FINE + 1) / BRANCHES, 1)
    across = before * (1 - share) ** 2 + (part - share) ** 2 + (COARSE - 1 - before) * share**2
    return np.asarray(np.sqrt(across * BRANCHES / (BRANCHES + 1) + BRANCHES * part * (1 - part)))
