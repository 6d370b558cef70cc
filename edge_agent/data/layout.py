"""Works out, from the start of a table, what separates its cells and where its rows begin."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import mode

from edge_agent.core.data_spec import fold
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.settings import suggest
from edge_agent.data.numbers import is_number

# The comma is last because it also turns up inside the cells of the other kinds.
DELIMITERS = "\t;|,"
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: tuple[str, ...]
    lines_above: int
    """The lines before the first row: the header, any title, and any units."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    @property
    def reach(self) -> int:
        return max(place for place, cell in enumerate(self.cells, 1) if cell.strip())


def find_layout(
    start: str, *, source: str, wanted: Sequence[str], columns: Sequence[str], discreet: bool = False
) -> Layout:
    """The header is the first row to name every `wanted` column. Without one, `columns` names them.

    A `discreet` search ends at the table's first row. Otherwise whoever chooses `wanted` could learn,
    from whether a header is found, that some row holds those values.
    """
    splits = {delimiter: _split(start, delimiter) for delimiter in DELIMITERS}
    likeliest = sorted(DELIMITERS, key=lambda delimiter: -_regularity(splits[delimiter]))
    if not start.strip("\r\n " + DELIMITERS):
        raise SitOut(Reason.NO_ROWS, f"{source} is empty. Add rows to it.")
    folded = {fold(name) for name in wanted}
    last_line = _first_full_line(splits) if discreet else math.inf
    for delimiter in likeliest if wanted else ():
        for row, below in pairwise([*splits[delimiter], _Row([], 0)]):
            if row.last_line <= last_line and folded <= set(map(fold, _names(row))):
                return Layout(delimiter, _names(row), (below if _is_units(below) else row).last_line)
    delimiter = likeliest[0]
    if columns:
        return Layout(delimiter, tuple(columns), _title_lines(splits[delimiter]))
    layout = _guess_header(splits[delimiter], delimiter)
    if wanted:
        raise _missing_column(layout, source, wanted)
    return layout


def _split(start: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows: list[_Row] = []
    with suppress(csv.Error):  # Under the right delimiter, the full read reports it with its line.
        rows.extend(_Row(cells, reader.line_num) for cells in islice(reader, SAMPLE_ROWS))
    return [row for row in rows if row.filled]


def _regularity(rows: list[_Row]) -> int:
    """2 if nearly all rows split into the same number of cells, 1 if some do, else 0."""
    commonest = _agreeing_rows(rows)
    return (commonest > 0) + (commonest > len(rows) / 2)


def _agreeing_rows(rows: list[_Row]) -> int:
    return max(Counter(len(row.cells) for row in rows if len(row.cells) > 1).values(), default=0)


def _first_full_line(splits: dict[str, list[_Row]]) -> int:
    """Where the table starts: at the first row that reaches as far right as most rows do."""
    rows = max(splits.values(), key=_agreeing_rows)
    usual = mode([row.reach for row in rows] or [0])
    return next((row.last_line for row in rows if row.reach >= usual), 0)


def _names(row: _Row) -> tuple[str, ...]:
    # numpy.savetxt writes its header as a comment.
    return (row.cells[0].strip().removeprefix("# "), *map(str.strip, row.cells[1:]))


def _is_units(row: _Row) -> bool:
    """Such as: -, (mg/dl), [s]."""
    units = [cell for cell in row.filled if cell.strip() != "-"]
    return bool(units) and all(re.fullmatch(r"[(\[](?![\d.,]+[)\]]).*[)\]]", cell.strip()) for cell in units)


def _title_lines(rows: list[_Row]) -> int:
    lines = 0
    for row in rows:
        if len(row.filled) > 1 or is_number(row.filled[0]):
            break
        lines = row.last_line
    return lines if rows and lines < rows[-1].last_line else 0


def _guess_header(rows: list[_Row], delimiter: str) -> Layout:
    """Only for describing a file: the first row that is about as full as the fullest."""
    if not rows:
        return Layout(delimiter, (), 0)
    fullest = max(len(row.filled) for row in rows)
    header = next(row for row in rows if len(row.filled) > fullest * 0.6)
    if sum(map(is_number, header.filled)) * 2 >= len(header.filled):
        return Layout(delimiter, ("",) * len(header.cells), header.last_line - 1)
    return Layout(delimiter, _names(header), header.last_line)


def _missing_column(layout: Layout, source: str, wanted: Sequence[str]) -> SitOut:
    names = [name[:40] for name in layout.names if name]
    if not names:
        problem = f"{source} has no header that names {wanted[0]!r}. Add one, or give `columns` in the task."
        return SitOut(Reason.MISSING_COLUMN, problem)
    present = set(map(fold, layout.names))
    absent = [name for name in wanted if fold(name) not in present] or list(wanted)
    problem = f"{source}, line {layout.lines_above}: there is no column {' or '.join(map(repr, absent[:5]))}."
    cure = "Rename it in the file, which should be UTF-8 with commas, semicolons or tabs between cells."
    return SitOut(Reason.MISSING_COLUMN, f"{problem} {suggest(absent[0], names[:30])} {cure}")
