"""How many rows match. Given a column, rows in which it is missing don't count."""

from collections.abc import Iterable

import numpy as np

from edge_agent.core.queries.findings import Finding
from edge_agent.core.queries.kind import Answer, Kind, Matches, Measure, Totals
from edge_agent.core.randomness import Entropy


class Count(Kind):
    def subject(self) -> str:
        return "Count of rows" + (f" with a value for {self.query.column}" if self.query.column else "")

    def measures(self) -> dict[str, Measure]:
        return {"counts": self.bound.measure(self.groups)}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        counts = np.zeros(self.groups, np.int64)
        for block in blocks:
            groups = block.groups[np.isfinite(block.cells[0])] if block.cells else block.groups
            counts += np.bincount(groups, minlength=self.groups)
        return {"counts": self.bound.release(counts, entropy)}

    def conclude(self, totals: Totals, group: int) -> Finding:
        figure = totals["counts"].count("count", group, among=self.groups)
        return Finding([figure], {"count": figure.value})
