"""A table's columns of text to arrays, a block at a time. NaN stands for a missing cell."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.data_spec import ClassName, fold
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.numbers import MISSING_WORDS, decimal_marks, readings
from edge_agent.data.table import Block, Table

_AS_NAN = {spelling: "nan" for word in MISSING_WORDS for spelling in (word, word.upper())}


class Column(ABC):
    """Converts each distinct cell of a block once, and names the place of the first that it can't."""

    def __init__(self, table: Table, name: str) -> None:
        self.table = table
        self.position = table.position(name)

    def read(self, block: Block) -> NDArray[np.float64]:
        cells = block.column(self.position)
        values = dict.fromkeys(cells, math.nan)
        for cell in values:
            try:
                values[cell] = self.convert(cell)
            except SitOut as problem:
                place = self.table.place(block.lines[cells.index(cell)], self.position)
                raise SitOut(problem.reason, f"{place}: {problem}") from None
        return np.fromiter(map(values.__getitem__, cells), np.float64, len(cells))

    @abstractmethod
    def convert(self, cell: str) -> float: ...


class NumberColumn(Column):
    """Reads 1.234 or 1,234 only when the file leaves no doubt about its decimal mark."""

    def __init__(self, table: Table, name: str, *, is_label: bool = False) -> None:
        super().__init__(table, name)
        self._is_label = is_label
        self._marks: set[str] = set()

    @property
    def _mark(self) -> str | None:
        return next(iter(self._marks)) if len(self._marks) == 1 else None

    def read(self, block: Block) -> NDArray[np.float64]:
        cells = block.column(self.position)
        text = "\0".join(cells)
        used = {mark for mark in ".," if mark in text}
        values = self._read_plain(cells, text, used)
        if values is None and used:
            self._learn_mark(block, cells, used)
            values = self._read_plain(cells, text, used)
        return super().read(block) if values is None else values

    def _read_plain(self, cells: list[str], text: str, used: set[str]) -> NDArray[np.float64] | None:
        """The quick way, for cells that `float` reads as a person would. It takes 1_0 for 10."""
        plain = text.replace(",", ".").split("\0") if "," in used else cells
        if used <= {self._mark} and "_" not in text and len(plain) == len(cells):
            for attempt in (plain, map(_AS_NAN.get, plain, plain)):
                with suppress(ValueError):
                    return np.fromiter(map(float, attempt), np.float64, len(cells))
        return None

    def _learn_mark(self, block: Block, cells: list[str], used: set[str]) -> None:
        """The column's own cells settle it if they use one mark. Else the whole file must agree."""
        is_first_evidence = not self._marks
        proven = decimal_marks(cells)
        self._marks |= proven
        if is_first_evidence and not (len(used) == 1 and proven == used):
            self._marks |= block.decimal_marks
        if self.table.layout.delimiter == "," and "." in used:
            self._marks.add(".")

    def convert(self, cell: str) -> float:
        found = readings(cell)
        values = list(found.values())
        if not values and self._is_label:
            problem = f"{cell!r:.40} is not a number. For text labels, list `classes` in the task."
            raise SitOut(Reason.BAD_LABELS, problem)
        if not values:
            problem = f"{cell!r:.40} is not a number. Write one with no unit, or leave the cell empty."
            raise SitOut(Reason.UNREADABLE_DATA, problem)
        if self._mark in found:
            return found[self._mark]
        if values[0] == values[-1] or math.isnan(values[0]):
            return values[0]
        small, large = sorted(values, key=abs)
        raise SitOut(
            Reason.UNREADABLE_DATA,
            f"{cell!r:.40} could be {small:.4f} or {large:.0f}. Write it in one of those two ways, "
            "and keep to one decimal mark and no thousands separators.",
        )


class Classes:
    """Maps a label to its place in the task's `classes`."""

    def __init__(self, names: Sequence[ClassName]) -> None:
        self._names = names
        self._by_text = {fold(name): index for index, name in enumerate(names)}
        self._by_number = {_plain_number(str(name)): index for index, name in enumerate(names)}
        self._by_number.pop(None, None)

    @property
    def are_numbers(self) -> bool:
        return all(str(name).removeprefix("-").isdigit() for name in self._names)

    def find(self, label: str) -> float | None:
        """NaN for a missing label, and None for one that isn't listed."""
        text = fold(label)
        if text in self._by_text:
            return self._by_text[text]
        if text in MISSING_WORDS:
            return math.nan
        return self._by_number.get(_plain_number(text)) if self._by_number else None

    def index(self, label: str) -> float:
        if (index := self.find(label)) is not None:
            return index
        listed = ", ".join(map(str, self._names[:20]))
        problem = f"{label!r:.40} is not among the task's classes ({listed}). Correct it, or add the class."
        raise SitOut(Reason.BAD_LABELS, problem)


class ClassColumn(Column):
    def __init__(self, table: Table, name: str, classes: Sequence[ClassName]) -> None:
        super().__init__(table, name)
        self._index = lru_cache(1 << 14)(Classes(classes).index)

    def convert(self, cell: str) -> float:
        return self._index(cell)


def _plain_number(text: str) -> float | None:
    values = set(readings(text).values())
    exact = len(values) == 1 and abs(min(values)) < 2**53  # A longer identifier would match its neighbours.
    return values.pop() if exact and text not in MISSING_WORDS else None
