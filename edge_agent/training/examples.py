"""Local arrays, checked against a plan and converted a bounded slice at a time."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.plan import SLICE_BYTES, Plan

Rows = slice | NDArray[np.int64]
Shape = tuple[int, ...]


class Features:
    """`x` may be memory-mapped, or a view of overlapping windows, so it is never copied whole."""

    def __init__(self, plan: Plan, x: ArrayLike) -> None:
        self._plan = plan
        self._x = _numbers(x, "x", Reason.WRONG_SHAPE)
        if len(self._x) == 0:
            raise SitOut(Reason.NO_ROWS, "The data has no rows.")
        _require_shape(self._x, plan.input_shape, "x")

    def __len__(self) -> int:
        return len(self._x)

    def __getitem__(self, rows: Rows) -> NDArray[np.float32]:
        return _floats(self._x[rows]).reshape(-1, *self._plan.input_shape)

    def slices(self) -> Iterator[slice]:
        """Each is a whole number of batches, except perhaps the last."""
        plan = self._plan
        batch_bytes = 4 * plan.batch_size * (prod(plan.input_shape) + prod(plan.output_shape))
        rows = max(1, SLICE_BYTES // batch_bytes) * plan.batch_size
        return (slice(start, start + rows) for start in range(0, len(self), rows))

    def check(self, rows: slice) -> None:
        if self._x.dtype.kind == "f" and (row := _first_failure(np.isfinite(self[rows]), rows)) is not None:
            raise SitOut(
                Reason.DATA_NOT_FINITE,
                f"x[{row}] holds NaN, infinity or a number too big for float32. Remove or fill that row.",
            )


class Targets:
    def __init__(self, plan: Plan, y: ArrayLike, count: int) -> None:
        self._plan = plan
        self._y = _numbers(y, "y", Reason.BAD_LABELS)
        if len(self._y) != count:
            raise SitOut(Reason.WRONG_SHAPE, f"x has {count} rows and y has {len(self._y)}. They must match.")
        _require_shape(self._y, (1,) if plan.loss == "cross_entropy" else plan.output_shape, "y")

    def __getitem__(self, rows: Rows) -> NDArray[Any]:
        y = self._y[rows]
        return (y if self._plan.loss == "cross_entropy" else _floats(y)).reshape(len(y), -1)

    def check(self, rows: slice) -> None:
        y = self[rows]
        if (row := _first_failure(np.isfinite(y), rows)) is not None:
            raise SitOut(Reason.DATA_NOT_FINITE, f"y[{row}] holds NaN or infinity. Remove that row.")
        if self._plan.loss == "mse":
            return
        if self._plan.loss == "cross_entropy":
            last = prod(self._plan.output_shape) - 1
            valid, wanted = (y >= 0) & (y <= last) & (y % 1 == 0), f"whole numbers from 0 to {last}"
        else:
            valid, wanted = (y >= 0) & (y <= 1), "between 0 and 1"
        if (row := _first_failure(valid, rows)) is not None:
            raise SitOut(Reason.BAD_LABELS, f"y[{row}] is {self._y[row]}, but labels must be {wanted}.")


def checked_examples(
    plan: Plan, x: ArrayLike, y: ArrayLike, checkpoint: Callable[[], None]
) -> tuple[Features, Targets]:
    """Checks every row first, so that bad data costs no training and changes no weight."""
    features = Features(plan, x)
    targets = Targets(plan, y, len(features))
    for rows in features.slices():
        checkpoint()
        features.check(rows)
        targets.check(rows)
    return features, targets


def _numbers(values: ArrayLike, name: str, reason: Reason) -> NDArray[Any]:
    try:
        array = np.asarray(values)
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
    if not _reshapes_safely(found, wanted):
        hint = " Transpose or reshape them to match." if prod(found) == prod(wanted) else ""
        raise SitOut(
            Reason.WRONG_SHAPE, f"The rows of {name} have shape {found}, but the model needs {wanted}.{hint}"
        )


def _reshapes_safely(found: Shape, wanted: Shape) -> bool:
    """Flat rows may become a square, but for 3x50 nothing says that they weren't 50x3."""
    have, need = ([size for size in shape if size != 1] for shape in (found, wanted))
    flattens, squares = len(need) == 1, len(have) == 1 and len(set(need)) == 1
    return prod(found) == prod(wanted) and (have == need or flattens or squares)


def _first_failure(passed: NDArray[np.bool_], rows: slice) -> int | None:
    return None if passed.all() else int(rows.start + np.argwhere(~passed)[0][0])
