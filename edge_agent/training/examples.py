"""Local arrays, checked against a model and converted a bounded slice at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core.data_spec import reshapes
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.interface import Port, join_rows, joined_shape, split_rows
from edge_agent.core.plan import SLICE_BYTES, Shape
from edge_agent.core.scoring import Scoring, has_accuracy

Rows = slice | NDArray[np.int64]
Inputs = ArrayLike | Mapping[str, ArrayLike]

# Examples pass through float32, which holds every whole number up to this.
_LARGEST_WHOLE = 1 << 24


class Features:
    """`x` may be memory-mapped, or stand for overlapping windows, so it is never copied whole.

    Several inputs come joined in one array, or as a mapping from each one's name to its array.
    """

    def __init__(
        self, inputs: Sequence[Port], x: Inputs, limits: Mapping[str, int] | None = None, *, width: int = 0
    ) -> None:
        """`width` is how many numbers a row will become, if that is more than it has."""
        self._inputs, self._limits, self._shape = inputs, limits or {}, joined_shape(inputs)
        self._width = max(width, prod(self._shape))
        self._x = _joined(inputs, x) if isinstance(x, Mapping) else _numbers(x, "x", Reason.WRONG_SHAPE)
        if len(self._x) == 0:
            raise SitOut(Reason.NO_ROWS, "The data has no rows.")
        _require_shape(self._x, self._shape, "x")

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, rows: Rows) -> NDArray[np.float32]:
        return _floats(self._x[rows]).reshape(-1, *self._shape)

    def slices(self, batch_size: int = 1) -> Iterator[slice]:
        """Each is a whole number of batches, except perhaps the last."""
        rows = max(1, SLICE_BYTES // (4 * batch_size * self._width)) * batch_size
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def check_all(self) -> None:
        for rows in self.slices():
            self.check(rows)

    def check(self, rows: slice) -> None:
        if self._x.dtype.kind == "f" and (row := _first_failure(np.isfinite(self[rows]), rows)) is not None:
            raise SitOut(
                Reason.DATA_NOT_FINITE,
                f"x[{row}] holds NaN, infinity or a number too big for float32. Remove or fill that row.",
            )
        if not all(port.dtype.startswith("float") for port in self._inputs):
            for port, values in split_rows(self._inputs, self[rows]):
                self._check_whole(port, values, rows)

    def _check_whole(self, port: Port, values: NDArray[Any], rows: slice) -> None:
        if port.dtype.startswith("float"):
            return
        low, high = (0, 1) if port.dtype == "bool" else (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
        low, high = max(low, 1 - _LARGEST_WHOLE), min(high, _LARGEST_WHOLE - 1)
        if port.name in self._limits:
            low, high = 0, min(high, self._limits[port.name] - 1)
        valid = (values >= low) & (values <= high) & (values == np.floor(values))
        if (row := _first_failure(valid, rows)) is not None:
            raise SitOut(
                Reason.WRONG_SHAPE,
                f"x[{row}] doesn't fit the model's {port.name!r}, which takes whole numbers from {low:,} to "
                f"{high:,}. Encode the data as the model expects.",
            )


class Targets:
    def __init__(self, scoring: Scoring, y: ArrayLike | None, count: int) -> None:
        self._scoring = scoring
        self._y = _numbers(y, "y", Reason.BAD_LABELS) if scoring.takes_targets else np.zeros(count)
        if len(self._y) != count:
            raise SitOut(Reason.WRONG_SHAPE, f"x has {count} rows and y has {len(self._y)}. They must match.")
        _require_shape(self._y, scoring.target_shape, "y")

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        y = self._y[rows]
        return (y if self._scoring.loss == "cross_entropy" else _floats(y)).reshape(len(y), -1)

    def check(self, rows: slice) -> None:
        y = self[rows]
        if (row := _first_failure(np.isfinite(y), rows)) is not None:
            raise SitOut(Reason.DATA_NOT_FINITE, f"y[{row}] holds NaN or infinity. Remove that row.")
        if not has_accuracy(self._scoring.loss):
            return
        if self._scoring.loss == "cross_entropy":
            last = self._scoring.classes - 1
            valid, wanted = (y >= 0) & (y <= last) & (y % 1 == 0), f"whole numbers from 0 to {last}"
        else:
            valid, wanted = (y >= 0) & (y <= 1), "between 0 and 1"
        valid |= ~self._scoring.counted(y)
        if (row := _first_failure(valid, rows)) is not None:
            found = f"{'is' if y.shape[1] == 1 else 'holds'} {y[~valid][0]}"
            raise SitOut(Reason.BAD_LABELS, f"y[{row}] {found}, but labels must be {wanted}.")


def checked_targets(
    features: Features, scoring: Scoring, y: ArrayLike | None, checkpoint: Callable[[], None]
) -> Targets:
    """Checks every row first, so that bad data costs no training and changes no weight."""
    targets = Targets(scoring, y, len(features))
    for rows in features.slices():
        checkpoint()
        features.check(rows)
        targets.check(rows)
    return targets


def carry_on() -> None:
    """The checkpoint of work that nothing interrupts."""


def _joined(inputs: Sequence[Port], x: Mapping[str, ArrayLike]) -> NDArray[Any]:
    if set(x) != {port.name for port in inputs}:
        raise SitOut(Reason.WRONG_SHAPE, f"x must hold {', '.join(port.name for port in inputs)}.")
    parts = [_numbers(x[port.name], port.name, Reason.WRONG_SHAPE) for port in inputs]
    for port, part in zip(inputs, parts, strict=True):
        _require_shape(part, port.example_shape, port.name)
        if len(part) != len(parts[0]):
            raise SitOut(Reason.WRONG_SHAPE, "The arrays of x must have the same number of rows.")
    return join_rows(parts).reshape(-1, *joined_shape(inputs))


def _numbers(values: Any, name: str, reason: Reason) -> NDArray[Any]:
    try:
        # What has numpy's types and can be indexed serves as it is: converting it might copy every window.
        lazy = isinstance(getattr(values, "dtype", None), np.dtype) and not hasattr(values, "iloc")
        array: NDArray[Any] = values if lazy else np.asarray(values)
    except ValueError as error:
        raise SitOut(Reason.WRONG_SHAPE, f"The rows of {name} differ in length.") from error
    if array.dtype.kind not in "biuf":
        raise SitOut(reason, f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim == 0:
        raise SitOut(Reason.WRONG_SHAPE, f"{name} must have a row for each example, not be one number.")
    return array


def _floats(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # It becomes infinity, which the checks report.
        return np.ascontiguousarray(values, dtype=np.float32)


def _require_shape(array: NDArray[Any], wanted: Shape, name: str) -> None:
    found = array.shape[1:]
    if not reshapes(found, wanted):
        hint = " Transpose or reshape them to match." if prod(found) == prod(wanted) else ""
        raise SitOut(
            Reason.WRONG_SHAPE, f"The rows of {name} have shape {found}, but the model needs {wanted}.{hint}"
        )


def _first_failure(passed: NDArray[np.bool_], rows: slice) -> int | None:
    return None if passed.all() else int(rows.start + np.argwhere(~passed)[0][0])
