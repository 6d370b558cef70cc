"""Which rows are complete, once the task's `missing` has been applied."""

import math

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data.rows import Array, Rows

Mask = NDArray[np.bool_]

TOLERATED_LOSS = 0.1
_SCAN_VALUES = 1 << 18


def fill_values(rows: Rows, spec: DataSpec) -> Array | None:
    fill = np.array(spec.fill_values)
    if rows.x.dtype.kind != "f" or np.isnan(fill).all():
        return None
    if len(fill) > 1 and rows.x.shape[1:][-1:] != fill.shape:
        problem = f"{rows.source} has x of shape {rows.x.shape}, but `missing` fills {len(fill)} features."
        raise SitOut(Reason.WRONG_SHAPE, f"{problem} Put them on the last axis.")
    return fill


def usable_rows(rows: Rows, spec: DataSpec, fill: Array | None) -> tuple[Mask, Mask]:
    """The rows that have all their features, and those that have their label."""
    # An empty cell is ordinary in a table. NaN in an array is a bug, unless the task expects it.
    expected = spec.missing is not None or rows.worst_gap is not None
    has_features = _complete(rows.x, f"{rows.source}, array x", fill, gaps_expected=expected)
    has_label = _complete(rows.y, f"{rows.source}, array y", None, gaps_expected=expected)
    lost = len(rows.x) - np.count_nonzero(has_features & has_label)
    if spec.missing is None and lost > TOLERATED_LOSS * len(rows.x):
        raise SitOut(
            Reason.MISSING_VALUES,
            f"{rows.worst_gap}: the value is missing, and such gaps would cost {lost} of {len(rows.x)} rows, "
            'over a tenth. Fill them in, or set `missing` in the task to "skip" or to fill values.',
        )
    return has_features, has_label


def _complete(values: Array, source: str, fill: Array | None, *, gaps_expected: bool) -> Mask:
    """Scans in slices, since the array may be larger than memory."""
    complete = np.ones(len(values), np.bool_)
    if values.dtype.kind != "f":
        return complete
    step = max(1, _SCAN_VALUES // max(1, math.prod(values.shape[1:])))
    for start in range(0, len(values), step):
        part = values[start : start + step]
        finite = np.isfinite(part)
        if finite.all():
            continue
        refused = np.isinf(part) if gaps_expected else ~finite
        if refused.any():
            index = tuple(np.argwhere(refused)[0])
            problem = f"{source}, index {start + index[0]}: {part[index]} is not a finite number."
            raise SitOut(Reason.DATA_NOT_FINITE, f"{problem} Correct or remove that row.")
        filled = finite if fill is None else finite | np.isfinite(fill)
        complete[start : start + step] = filled.reshape(len(part), -1).all(axis=1)
    return complete
