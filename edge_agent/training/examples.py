"""Local arrays, checked against a model and converted a bounded slice at a time."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core.data_spec import reshapes
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.interface import Port, joined_shape
from edge_agent.core.plan import SLICE_BYTES
from edge_agent.core.scoring import Scoring

Rows = slice | NDArray[np.int64]
Shape = tuple[int, ...]


class Features:
    """`x` may be memory-mapped, or stand for overlapping windows, so it is never copied whole."""

    def __init__(self, inputs: Sequence[Port], x: ArrayLike) -> None:
        self._shape = joined_shape(inputs)
        self._x = _numbers(x, "x", Reason.WRONG_SHAPE)
        if len(self._x) == 0:
            raise SitOut(Reason.NO_ROWS, "The data has no rows.")
        _require_shape(self._x, self._shape, "x")

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, rows: Rows) -> NDArray[np.float32]:
        return _floats(self._x[rows]).reshape(-1, *self._shape)

    def slices(self, batch_size: int = 1) -> Iterator[slice]:
        """Each is a whole number of batches, except perhaps the last."""
        rows = max(1, SLICE_BYTES // (4 * batch_size * prod(self._shape))) * batch_size
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def check(self, rows: slice) -> None:
        if self._x.dtype.kind == "f" and (row := _first_failure(np.isfinite(self[rows]), rows)) is not None:
            raise SitOut(
                Reason.DATA_NOT_FINITE,
                f"x[{row}] holds NaN, infinity or a number too big for float32. Remove or fill that row.",
            )


class Targets:
    def __init__(self, scoring: Scoring, y: ArrayLike, count: int) -> None:
        self._scoring = scoring
        self._y = _numbers(y, "y", Reason.BAD_LABELS)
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
        if self._scoring.loss == "mse":
            return
        if self._scoring.loss == "cross_entropy":
            last = self._scoring.classes - 1
            valid, wanted = (y >= 0) & (y <= last) & (y % 1 == 0), f"whole numbers from 0 to {last}"
        else:
            valid, wanted = (y >= 0) & (y <= 1), "between 0 and 1"
        if (row := _first_failure(valid, rows)) is not None:
            raise SitOut(Reason.BAD_LABELS, f"y[{row}] is {self._y[row]}, but labels must be {wanted}.")


def checked_examples(
    inputs: Sequence[Port], scoring: Scoring, x: ArrayLike, y: ArrayLike, checkpoint: Callable[[], None]
) -> tuple[Features, Targets]:
    """Checks every row first, so that bad data costs no training and changes no weight."""
    features = Features(inputs, x)
    targets = Targets(scoring, y, len(features))
    for rows in features.slices():
        checkpoint()
        features.check(rows)
        targets.check(rows)
    return features, targets


def carry_on() -> None:
    """The checkpoint of work that nothing interrupts."""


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
