"""One stage of a query as it travels to a device, and the device's answer to it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_agent.core.queries.count import Count
from edge_agent.core.queries.distinct import AllDistinct, CommonDistinct
from edge_agent.core.queries.heavy_hitters import HeavyHitters
from edge_agent.core.queries.histogram import Histogram
from edge_agent.core.queries.kind import Answer, Kind, Matches, Measure, Stage
from edge_agent.core.queries.moments import Moments
from edge_agent.core.queries.quantiles import Quantiles
from edge_agent.core.queries.rows import Column, Rows
from edge_agent.core.queries.sums import ExactSums, Mean, Sum
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import require

_SHARED: dict[str, type[Kind]] = {
    "histogram": Histogram,
    "count": Count,
    "quantiles": Quantiles,
    "heavy_hitters": HeavyHitters,
}
_NOISED: Mapping[str, Callable[["Question"], Kind]] = _SHARED | {
    "sum": Sum,
    "mean": Mean,
    "distinct": CommonDistinct,
}
_EXACT: Mapping[str, Callable[["Question"], Kind]] = _SHARED | {
    "sum": ExactSums,
    "mean": ExactSums,
    "distinct": AllDistinct,
    "moments": Moments,
}
_LAST_SECOND = 2.5e11


@dataclass(frozen=True, kw_only=True)
class Question(Stage):
    """Checks itself on arrival, since a device doesn't trust the coordinator."""

    def __post_init__(self) -> None:
        require(
            not self.noised or self.query.kind in _NOISED,
            "`moments` has no range to bound it, so it can't be noised. Use `mean`, or epsilon = inf.",
        )
        require(0 <= self.asked_at < _LAST_SECOND, "A question's time must be in seconds since 1970.")
        require(len(self.seed) <= 64, "A question's seed takes at most 64 bytes.")
        require(
            all(0 <= path < 1 << 62 for path in self.live)
            and 0 <= self.index < self.kind.stages
            and self.kind.is_valid(),
            "This question is not a stage of its query.",
        )

    @cached_property
    def kind(self) -> Kind:
        return (_NOISED if self.noised else _EXACT)[self.query.kind](self)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        measures = self.kind.measures()
        if name := self.unreadable_segment:
            measures[name] = replace(measures[name], size=measures[name].size + 1)
        return measures

    @cached_property
    def unreadable_segment(self) -> str | None:
        """The segment, if any, that has a last cell for devices that can't read their data.

        Where noise hides a device, sitting out would tell on its data. It puts its whole weight there
        instead, which costs no budget, since it puts none anywhere else.
        """
        return next(iter(self.kind.measures())) if self.kind.bound.max_rows and not self.index else None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """What each block of rows must hold."""
        query = self.query
        time = Column(query.time_column, "time") if query.time_column else None
        needed = (*query.measured, *(condition.column for condition in query.filters), query.grouping, time)
        return tuple(dict.fromkeys(filter(None, needed)))


def answer(question: Question, rows: Iterable[Rows], entropy: Entropy) -> Answer:
    """One device's segments, before noise. They are all zeros if nothing matches."""
    segments = question.kind.tally((_matches(question, block) for block in rows), entropy)
    if name := question.unreadable_segment:
        segments[name] = np.append(segments[name], 0)
    return segments


def unreadable_answer(question: Question) -> Answer:
    segments = {name: np.zeros(measure.size, np.int64) for name, measure in question.measures.items()}
    if name := question.unreadable_segment:
        segments[name][-1] = question.kind.bound.limit
    return segments


def _matches(question: Question, rows: Rows) -> Matches:
    query = question.query
    groups = rows.columns[query.grouping] if query.grouping else np.zeros(rows.count)
    kept = groups >= 0
    for condition in query.filters:
        kept &= condition.passes(rows)
    if query.time_column:
        start, end = query.window(question.asked_at)
        times = rows.columns[Column(query.time_column, "time")]
        kept &= (start <= times) & (times < end)
    return Matches(groups[kept].astype(np.intp), tuple(rows.columns[name][kept] for name in query.measured))
