"""A table's feature and label columns, as rows of numbers."""

from pathlib import Path

import numpy as np

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.columns import ClassColumn, Column, NumberColumn
from edge_agent.data.limits import require_memory
from edge_agent.data.rows import Array, Rows
from edge_agent.data.table import Block, Table


def read_table(path: Path, spec: DataSpec, *, growing: bool) -> Rows:
    if spec.label is None:
        problem = f"{path} is a table, so the task's [data] must give `features` and `label`."
        raise SitOut(Reason.MISSING_COLUMN, problem)
    wanted = (*spec.features, spec.label)
    table = Table(path, wanted=wanted, columns=spec.columns, categories=spec.classes, growing=growing)
    columns: list[Column] = [NumberColumn(table, name) for name in spec.features]
    if spec.classes:
        columns.append(ClassColumn(table, spec.label, spec.classes))
    else:
        columns.append(NumberColumn(table, spec.label, is_label=True))
    # These grow in place, where joining blocks at the end would need the memory twice.
    x, y = bytearray(), bytearray()
    gaps = _Gaps(columns)
    for block in table.blocks():
        values = _last_row(block, columns) if block.unterminated else _convert(block, columns)
        gaps.count(block, values)
        x += values[:, :-1].tobytes()
        y += values[:, -1].tobytes()
        require_memory(str(path), len(x) + len(y), held=len(x) + len(y))
    features = np.frombuffer(x, np.float32).reshape(-1, len(spec.features))
    return Rows(str(path), features, np.frombuffer(y, np.float32), gaps.worst())


def _convert(block: Block, columns: list[Column]) -> Array:
    with np.errstate(over="ignore"):
        values = np.array([column.read(block) for column in columns], np.float32).T
    for row, index in np.argwhere(np.isinf(values))[:1]:
        table, position = columns[index].table, columns[index].position
        cell = block.column(position)[row]
        problem = f"{cell!r:.40} is not a finite float32. Correct it, or leave the cell empty."
        raise SitOut(Reason.DATA_NOT_FINITE, f"{table.place(block.lines[row], position)}: {problem}")
    return values


def _last_row(block: Block, columns: list[Column]) -> Array:
    """A row with no line end, or no row if it looks cut short within its last cell."""
    nothing = np.empty((0, len(columns)), np.float32)
    last = len(block.cells) - 1
    _convert(block, [column for column in columns if column.position != last])  # These cells are whole.
    try:
        values = _convert(block, columns)
    except SitOut:
        return nothing
    return nothing if columns[-1].position == last and np.isnan(values[0, -1]) else values


class _Gaps:
    def __init__(self, columns: list[Column]) -> None:
        self._columns = columns
        self._counts = np.zeros(len(columns), np.int64)
        self._first_lines: dict[int, int] = {}

    def count(self, block: Block, values: Array) -> None:
        empty = np.isnan(values)
        self._counts += empty.sum(axis=0)
        for index in np.flatnonzero(empty.any(axis=0)):
            self._first_lines.setdefault(int(index), block.lines[int(empty[:, index].argmax())])

    def worst(self) -> str | None:
        if not self._first_lines:
            return None
        index = int(self._counts.argmax())
        column = self._columns[index]
        return column.table.place(self._first_lines[index], column.position)
