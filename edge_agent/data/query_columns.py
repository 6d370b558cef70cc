"""A table's columns in the forms that a query reads."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.data_spec import ClassName
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries.filters import epoch_seconds
from edge_agent.core.queries.query import DateOrder
from edge_agent.core.queries.rows import OTHER
from edge_agent.data.columns import ClassColumn, Column, NumberColumn
from edge_agent.data.dates import clock_seconds, has_short_year, split_clock, time_readings
from edge_agent.data.numbers import MISSING_WORDS, is_number
from edge_agent.data.table import Block, Table

# Such as $5, 12 kg, 40% or (3.5): a number to its writer, so it must not pass for a missing one.
_DECORATED = re.compile(r"[^\w<>]{0,3}(?:[A-Z]{3} )?\d[\d.,' ]*[^\d]{0,8}")


class LenientNumberColumn(NumberColumn):
    """Text counts as missing."""

    def convert(self, cell: str) -> float:
        if is_number(cell) or _DECORATED.fullmatch(cell.strip()):
            return super().convert(cell)
        return math.nan


class CategoryColumn(ClassColumn):
    def __init__(self, table: Table, name: str, categories: Sequence[ClassName]) -> None:
        super().__init__(table, name, categories)
        self._has_categories = bool(categories)

    def convert(self, cell: str) -> float:
        if not self._has_categories:
            return math.nan if cell.strip().lower() in MISSING_WORDS else OTHER
        try:
            return super().convert(cell)
        except SitOut:
            return OTHER


class TextColumn:
    def __init__(self, table: Table, name: str) -> None:
        self.position = table.position(name)

    def read(self, block: Block) -> NDArray[np.object_]:
        return np.array(block.column(self.position), object)


class TimeColumn(Column):
    """Reads 01/02/2025 only if the query gives the order, or the column's other dates prove it."""

    def __init__(self, table: Table, name: str, order: DateOrder | None) -> None:
        super().__init__(table, name)
        self._stated_order = order
        self._day, self._clock = lru_cache(4096)(self.convert), lru_cache(86_400)(clock_seconds)

    def read(self, block: Block) -> NDArray[np.float64]:
        cells = block.column(self.position)
        with suppress(ValueError, SitOut):  # The slow way reads more forms, and names a cell that it can't.
            # Without the dash, Unix time could pass for an ISO date.
            times = [
                epoch_seconds(datetime.fromisoformat(cell)) if cell[4:5] == "-" else self._convert_usual(cell)
                for cell in cells
            ]
            return np.array(times, np.float64)
        return super().read(block)

    def _convert_usual(self, cell: str) -> float:
        if len(cell) == 10 and cell.isdecimal():
            return float(cell)
        day, clock = split_clock(cell)
        return self._day(day) + (self._clock(clock) if clock else 0)

    def convert(self, cell: str) -> float:
        if cell.strip().lower() in MISSING_WORDS:
            return math.nan
        found = time_readings(cell)
        if self._stated_order in found:
            return found[self._stated_order]
        if not found or self._stated_order:
            order = f" with {self._stated_order}" if found else ""
            problem = f"{cell!r:.40} is not a date{order}. Write it as 2025-03-31, or leave the cell empty."
            raise SitOut(Reason.UNREADABLE_DATA, problem)
        if not has_short_year(cell):
            if len(set(found.values())) == 1:
                return next(iter(found.values()))
            if self._proven_order:
                return found[self._proven_order]
        raise SitOut(
            Reason.UNREADABLE_DATA,
            f"{cell!r:.40} could start with its day or its month. Write dates as 2025-03-31, "
            'or give the query date_order = "day_first" or "month_first".',
        )

    @cached_property
    def _proven_order(self) -> DateOrder | None:
        """The whole column decides, in a pass of its own, since the proof or its contrary may come last."""
        proven: set[DateOrder] = set()
        for block in copy(self.table).blocks():
            days = {split_clock(cell)[0] for cell in block.column(self.position)}
            readings = (time_readings(day) for day in days if not has_short_year(day))
            proven.update(order for found in readings if len(found) == 1 for order in found)
        return proven.pop() if len(proven) == 1 else None
