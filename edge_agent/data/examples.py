"""Rows to examples: missing values, windows, the holdout and the model's input shape."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_agent.core.data_spec import DataSpec, reshapes
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.gaps import Mask, fill_values, usable_rows
from edge_agent.data.rows import Array, Rows

Part = Literal["train", "holdout"]

WINDOWS_PER_BLOCK = 5
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class Selection:
    """Stands in for an array of examples, and copies out only those that are indexed."""

    rows: Array
    starts: NDArray[np.intp]
    window: int
    fill: Array | None
    features_first: bool
    example_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.example_shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int | slice | Array) -> Array:
        starts = np.asarray(self.starts[index])
        batch: Array = self.rows[starts.reshape(-1, 1) + np.arange(self.window)]
        if self.fill is not None:
            np.copyto(batch, self.fill, where=np.isnan(batch))
        if self.features_first:
            batch = batch.swapaxes(1, 2)
        return np.ascontiguousarray(batch).reshape(*starts.shape, *self.example_shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class Examples:
    """`x` has the model's input shape and the source's type. Neither array may be written to."""

    x: Array | Selection
    y: Array


def select_examples(rows: Rows, spec: DataSpec, input_shape: tuple[int, ...], part: Part) -> Examples:
    if len(rows.x) == 0:
        raise SitOut(Reason.NO_ROWS, f"{rows.source} has no rows. Add some.")
    features_first = takes_features_first(rows, spec, input_shape)
    fill = fill_values(rows, spec)
    has_features, has_label = usable_rows(rows, spec, fill)
    window = spec.window or 1
    starts = _whole_windows(has_features & (_held_out(len(rows.x), spec) == (part == "holdout")), spec)
    starts = starts[has_label[starts + window - 1]]
    if len(starts) == 0:
        raise _no_examples(rows, spec, part)
    if len(starts) == len(rows.x) and fill is None and rows.x.flags.c_contiguous:
        return Examples(rows.x.reshape(-1, *input_shape), _labels(rows.y, spec))
    x = Selection(rows.x, starts, window, fill, features_first, input_shape)
    return Examples(x, _labels(rows.y[starts + window - 1], spec))


def takes_features_first(rows: Rows, spec: DataSpec, input_shape: tuple[int, ...]) -> bool:
    """Whether the model takes windows as (features, window). Refuses rows that fit it in no way."""
    shape = (spec.window, *rows.x.shape[1:]) if spec.window else rows.x.shape[1:]
    if reshapes(shape, input_shape):
        return False
    if spec.window and len(shape) == 2 and reshapes(shape[::-1], input_shape):
        return True
    raise SitOut(
        Reason.WRONG_SHAPE,
        f"{rows.source} gives examples of shape {shape}, but the model takes {input_shape}. "
        "Save the data in that shape, or correct the task's [data].",
    )


def _held_out(count: int, spec: DataSpec) -> Mask:
    """Depends on a row's position alone, so rows added later move none.

    Multiples of the golden ratio spread evenly over any stretch and follow no cycle in the data.
    Neighbours in a log are nearly copies of each other, so there whole blocks of time go one way.
    """
    stride = spec.stride or 1
    block = stride * math.ceil(WINDOWS_PER_BLOCK * spec.window / stride) if spec.window else 1
    held = np.arange(1, math.ceil(count / block) + 1) * _GOLDEN_RATIO % 1 < spec.holdout
    return np.repeat(held, block)[:count]


def _whole_windows(usable: Mask, spec: DataSpec) -> NDArray[np.intp]:
    """The first row of each window, unless it spans a gap or the edge of the holdout."""
    if spec.window is None:
        return np.flatnonzero(usable)
    usable_before = np.concatenate(([0], np.cumsum(usable)))
    starts = np.arange(0, len(usable) - spec.window + 1, spec.stride or 1)
    whole: Mask = usable_before[starts + spec.window] - usable_before[starts] == spec.window
    return starts[whole]


def _labels(y: Array, spec: DataSpec) -> Array:
    is_whole = bool(spec.classes) and y.dtype.kind == "f" and bool((y % 1 == 0).all())
    return y.astype(np.int64) if is_whole else y


def _no_examples(rows: Rows, spec: DataSpec, part: Part) -> SitOut:
    if part == "holdout" and not spec.holdout:
        return SitOut(Reason.NO_ROWS, "The task reserves no rows for evaluation. Set `holdout` in [data].")
    unit = f"window of {spec.window} rows" if spec.window else "row"
    use = "hold out" if part == "holdout" else "train on"
    problem = f"{rows.source} has {len(rows.x)} rows, which leave no complete {unit} to {use}. Add more"
    gaps = f", or fill in the gaps, which start at {rows.worst_gap}." if rows.worst_gap else "."
    return SitOut(Reason.NO_ROWS, problem + gaps)
