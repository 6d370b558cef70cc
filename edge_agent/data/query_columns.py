"""A table's columns in the forms that a query reads."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from datetime import datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.data_spec import ClassName
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries.filters import epoch_seconds
from edge_agent.core.queries.query import DateOrder
from edge_agent.core.queries.rows import OTHER
from edge_agent.data.clocks import without_clocks
from edge_agent.data.columns import Classes, Column, NumberColumn
from edge_agent.data.dates import MILLISECONDS_FROM, has_short_year, is_recent, time_readings
from edge_agent.data.numbers import MISSING_WORDS, is_number
from edge_agent.data.table import Block, Table

# Such as $5, 12 kg, 40% or (3.5): a number to its writer, so it must not pass for a missing one.
_DECORATED = re.compile(r"[^\w<>]{0,3}(?:[A-Z]{3} )?\d[\d.,' ]*[^\d]{0,8}")
_SERIAL_DAY = re.compile(r"\d{5}([.,]\d+)?")


class LenientNumberColumn(NumberColumn):
    """Text counts as missing."""

    def convert(self, cell: str) -> float:
        if is_number(cell) or _DECORATED.fullmatch(cell.strip()):
            return super().convert(cell)
        return math.nan


class CategoryColumn(Column):
    def __init__(self, table: Table, name: str, categories: Sequence[ClassName]) -> None:
        super().__init__(table, name)
        self._find = lru_cache(1 << 14)(Classes(categories).find) if categories else _nan_if_missing

    def convert(self, cell: str) -> float:
        place = self._find(cell)
        return OTHER if place is None else place


def _nan_if_missing(cell: str) -> float | None:
    return math.nan if cell.strip().lower() in MISSING_WORDS else None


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
        self._proven: set[DateOrder] = set()
        self._has_relied_on_proof = False
        self._remembered = lru_cache(1 << 15)(self.convert)

    def read(self, block: Block) -> NDArray[np.float64]:
        cells = block.column(self.position)
        for quickly in (_iso_times, _recent_unix_times, self._days_and_clocks):
            with suppress(ValueError, SitOut):
                return quickly(cells)
        return super().read(block)  # It names the cell that can't be read.

    def _days_and_clocks(self, cells: list[str]) -> NDArray[np.float64]:
        days, seconds = without_clocks(cells)
        return np.fromiter(map(self._remembered, days), np.float64, len(days)) + seconds

    def convert(self, cell: str) -> float:
        if cell.strip().lower() in MISSING_WORDS:
            return math.nan
        found = time_readings(cell)
        if self._stated_order in found:
            return found[self._stated_order]
        if not found or self._stated_order:
            order = f" with {self._stated_order}" if found else ""
            cure = "Write it as 2025-03-31, or leave the cell empty."
            if _SERIAL_DAY.fullmatch(cell.strip()):
                cure = "If it is a spreadsheet's day number, format the column as dates and save it again."
            raise SitOut(Reason.UNREADABLE_DATA, f"{cell!r:.40} is not a date{order}. {cure}")
        if has_short_year(cell):
            raise _unclear(f"{cell!r:.40} could start with its day, its month or its year")
        if len(set(found.values())) > 1:
            return found[self._proven_order(cell)]
        if len(found) == 1:
            self._proven.update(found)
            if self._has_relied_on_proof and len(self._proven) > 1:
                raise _unclear(f"{cell!r:.40} has its day and month in another order than other dates")
        return next(iter(found.values()))

    def _proven_order(self, cell: str) -> DateOrder:
        """Looks ahead only as far as the first proof. `convert` meets any contrary one in its turn."""
        self._proven = self._proven or self._first_proof()
        if len(self._proven) != 1:
            raise _unclear(f"{cell!r:.40} could start with its day or its month")
        self._has_relied_on_proof = True
        return next(iter(self._proven))

    def _first_proof(self) -> set[DateOrder]:
        readings = lru_cache(1 << 15)(time_readings)
        for block in copy(self.table).blocks():
            for day in dict.fromkeys(without_clocks(block.column(self.position))[0]):
                if len(readings(day)) == 1 and not has_short_year(day):
                    return set(readings(day))
        return set()


def _iso_times(cells: list[str]) -> NDArray[np.float64]:
    return np.array([_iso_time(cell) if cell else math.nan for cell in cells], np.float64)


def _iso_time(cell: str) -> float:
    if cell[4:5] != "-":  # Unix time could pass for an ISO date with no dashes.
        raise ValueError(cell)
    return epoch_seconds(datetime.fromisoformat(cell))


def _recent_unix_times(cells: list[str]) -> NDArray[np.float64]:
    numbers = np.array([float(cell) if cell else math.nan for cell in cells], np.float64)
    seconds = np.where(numbers >= MILLISECONDS_FROM, numbers / 1000, numbers)
    # A spreadsheet's 1.74197E+09 has lost its hours.
    if not ("".join(cells).replace(".", "").isdecimal() and is_recent(seconds)):
        raise ValueError
    return seconds


def _unclear(problem: str) -> SitOut:
    cure = 'Write dates as 2025-03-31, or give the query date_order = "day_first" or "month_first".'
    return SitOut(Reason.UNREADABLE_DATA, f"{problem}. {cure}")
