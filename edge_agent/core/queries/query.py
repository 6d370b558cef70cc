"""The `[query]` table of a task. A query is data: it carries no code."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Literal, get_args

from edge_agent.core.data_spec import ClassName, require_distinct
from edge_agent.core.errors import EdgefedError
from edge_agent.core.queries.filters import Filter, Moment, parse_filter, parse_moment
from edge_agent.core.queries.rows import Column
from edge_agent.core.settings import require, suggest

KindName = Literal["histogram", "count", "sum", "mean", "quantiles", "heavy_hitters", "distinct", "moments"]
DateOrder = Literal["day_first", "month_first"]

MAX_BINS = 10_000
MAX_NUMBER = 1e38
_MAX_GROUPS = {"quantiles": 50, "heavy_hitters": 12, "distinct": 12}
_MAX_CELLS = 100_000
_MAX_TOP_BYTES = 16_000

# The keys that only some kinds take. Of each inner tuple, exactly one key is required.
_REQUIRED: dict[str, tuple[tuple[str, ...], ...]] = {
    "histogram": (("column",), ("bins", "categories")),
    "count": (),
    "sum": (("column",), ("range",)),
    "mean": (("column",), ("range",)),
    "quantiles": (("column",), ("range",)),
    "heavy_hitters": (("column",),),
    "distinct": (("column",),),
    "moments": (("columns",),),
}
_OPTIONAL = {"count": ("column",), "quantiles": ("quantiles",), "heavy_hitters": ("top", "max_length")}
_EXAMPLES = {
    "column": 'column = "age"',
    "columns": 'columns = ["age", "chol"]',
    "bins": "bins = [20, 40, 60]",
    "categories": 'categories = ["a", "b"]',
    "range": "range = [0, 120]",
}


@dataclass(frozen=True, kw_only=True)
class Query:
    kind: KindName
    column: str | None = None
    columns: tuple[str, ...] = ()
    bins: tuple[float, ...] = ()
    categories: tuple[ClassName, ...] = ()
    range: tuple[float, ...] = ()
    quantiles: tuple[float, ...] = (0.25, 0.5, 0.75)
    top: int = 30
    max_length: int = 32
    where: tuple[str, ...] = ()
    time_column: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    last_days: float | None = None
    date_order: DateOrder | None = None
    group_by: str | None = None
    groups: tuple[ClassName, ...] = ()
    unit: Literal["device", "row"] = "device"
    max_rows: int = 1

    def __post_init__(self) -> None:
        self._check_keys()
        self._check_numbers()
        self._check_names()
        self._check_sizes()
        self._check_window()
        self._check_bound()

    @property
    def group_count(self) -> int:
        return len(self.groups) or 1

    @cached_property
    def filters(self) -> tuple[Filter, ...]:
        return tuple(map(parse_filter, self.where))

    @cached_property
    def measured(self) -> tuple[Column, ...]:
        """The columns that the result is about."""
        if self.column is None:
            return tuple(Column(name, "number") for name in self.columns)
        if self.bins or self.range:
            return (Column(self.column, "number"),)
        if self.kind in ("histogram", "count"):
            return (Column(self.column, "category", self.categories),)
        return (Column(self.column, "text"),)

    @cached_property
    def grouping(self) -> Column | None:
        return Column(self.group_by, "category", self.groups) if self.group_by else None

    def _check_keys(self) -> None:
        if self.kind not in _REQUIRED:
            raise EdgefedError(f"`kind` can't be {self.kind!r:.40}. {suggest(self.kind, _REQUIRED)}")
        special = {*_EXAMPLES, "quantiles", "top", "max_length"}
        given = {f.name for f in fields(Query) if f.name in special and getattr(self, f.name) != f.default}
        for choices in _REQUIRED[self.kind]:
            examples = " or ".join(_EXAMPLES[key] for key in choices)
            require(bool(given & set(choices)), f"a {self.kind} query needs a key such as {examples}.")
            require(len(given & set(choices)) == 1, f"give `{choices[0]}` or `{choices[-1]}`, not both.")
            given -= set(choices)
        if extra := given - set(_OPTIONAL.get(self.kind, ())):
            raise EdgefedError(f"a {self.kind} query takes no `{min(extra)}`. Remove it.")

    def _check_numbers(self) -> None:
        for key, values in (("bins", self.bins), ("range", self.range)):
            require(
                all(abs(value) < MAX_NUMBER for value in values),
                f"`{key}` must hold finite numbers below {MAX_NUMBER:g}. Use limits that the data can reach.",
            )
        require(len(self.bins) != 1, f"`bins` lists edges, so at least two, such as {_EXAMPLES['bins']}.")
        for low, high in pairwise(self.bins):
            if low >= high:
                raise EdgefedError(
                    f"`bins` must rise, but {high:g} follows {low:g}. Sort them, each edge once."
                )
        require(len(self.range) in (0, 2), f"`range` takes two numbers, such as {_EXAMPLES['range']}.")
        for low, high in pairwise(self.range):
            require(
                high - low > max(1e-12 * abs(high), 1 / MAX_NUMBER),
                f"`range` from {low:g} to {high:g} is empty. Give the lowest value, then a higher one.",
            )
        require(
            0 < len(self.quantiles) <= 100 and all(0 < share < 1 for share in self.quantiles),
            "`quantiles` takes 1 to 100 shares between 0 and 1, such as [0.5, 0.9] for the median and 90%.",
        )

    def _check_names(self) -> None:
        require_distinct(self.categories, "`categories`")
        require_distinct(self.groups, "`groups`")
        require_distinct(self.columns, "`columns`")
        for key in ("column", "time_column", "group_by"):
            name = getattr(self, key)
            require(name is None or bool(name.strip()), f"`{key}` is empty. Name a column.")
        require(
            (self.group_by is None) == (not self.groups),
            '`group_by` and `groups` go together, such as group_by = "sex" and groups = ["f", "m"].',
        )
        require(len(self.where) <= 20, "`where` takes at most 20 conditions. Join some with `in`.")
        _ = self.filters

    def _check_sizes(self) -> None:
        bins = max(len(self.bins) - 1, len(self.categories))
        require(bins <= MAX_BINS, f"{bins:,} bins are over the limit of {MAX_BINS:,}. Merge some.")
        most = min(_MAX_GROUPS.get(self.kind, 1000), _MAX_CELLS // max(1, bins))
        require(len(self.groups) <= most, f"this query takes at most {most} `groups`. List fewer.")
        require(
            len(self.columns) * self.group_count <= 4096,
            "`columns` times `groups` is over the limit of 4,096. List fewer.",
        )
        require(1 <= self.top <= 200, f"`top` must be from 1 to 200 strings, not {self.top}.")
        require(1 <= self.max_length <= 128, f"`max_length` must be 1 to 128 bytes, not {self.max_length}.")
        require(
            self.kind != "heavy_hitters" or self.top * self.max_length * self.group_count <= _MAX_TOP_BYTES,
            f"`top` times `max_length` times `groups` is over the limit of {_MAX_TOP_BYTES:,}. Lower one.",
        )

    def _check_window(self) -> None:
        is_absolute = self.since is not None or self.until is not None
        require(
            (self.time_column is not None) == (is_absolute or self.last_days is not None),
            "a time window needs `time_column`, and `last_days` or `since` and `until`. Add what is missing.",
        )
        require(
            self.last_days is None or not is_absolute, "give `last_days` or `since` and `until`, not both."
        )
        require(
            self.last_days is None or 0 < self.last_days < 1e6,
            f"`last_days` must be a positive number of days, not {self.last_days}.",
        )
        start, end = self.window(0.0)
        require(start < end, "`since` must come before `until`, which is the first moment left out.")
        require(self.date_order in (None, *get_args(DateOrder)), "`date_order` is day_first or month_first.")

    def _check_bound(self) -> None:
        require(self.unit in ("device", "row"), f'`unit` is "device" or "row", not {self.unit!r:.40}.')
        require(1 <= self.max_rows <= 10_000, f"`max_rows` must be from 1 to 10,000, not {self.max_rows}.")
        require(
            self.unit == "device" or self.max_rows == 1,
            'with unit = "row" every row counts, so `max_rows` has no effect. Remove it.',
        )

    def window(self, asked_at: float) -> tuple[float, float]:
        """The first moment taken, and the first left out, in seconds since 1970."""
        if self.last_days is not None:
            return asked_at - self.last_days * 86_400, asked_at
        return (
            -math.inf if self.since is None else parse_moment(self.since, "since"),
            math.inf if self.until is None else parse_moment(self.until, "until"),
        )
