"""The fixed memory that a plan's graphs read and write."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_agent.core.plan import Plan

_CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """numpy aligns to 16 bytes, which leaves wide vector loads straddling cache lines."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class Batch:
    """Always `batch_size` rows. A short batch is filled up with rows that have no weight in the loss."""

    def __init__(self, plan: Plan) -> None:
        self._size = self._weighted = plan.batch_size
        self.features = aligned_zeros((self._size, *plan.input_shape))
        self.targets = aligned_zeros(*plan.targets_type)
        self.row_weights = np.full((self._size, 1), 1 / self._size, np.float32)
        self.row_losses = aligned_zeros((self._size, 1))

    def load_each(self, features: NDArray[Any], targets: NDArray[Any] | None = None) -> Iterator[slice]:
        """Loads one batch after another, and yields where in the arrays it came from."""
        for start in range(0, len(features), self._size):
            rows = slice(start, min(start + self._size, len(features)))
            self._load(self.features, features[rows])
            if targets is not None:
                self._load(self.targets, targets[rows])
            self._weigh(rows.stop - start)
            yield rows

    def _load(self, buffer: NDArray[Any], rows: NDArray[Any]) -> None:
        buffer[: len(rows)] = rows
        if len(rows) < self._size:
            # A real row, as zeros could make the model divide by zero, and NaN survives a weight of 0.
            buffer[len(rows) :] = rows[0]

    def _weigh(self, count: int) -> None:
        if count != self._weighted:
            self.row_weights[:count] = 1 / count
            self.row_weights[count:] = 0
            self._weighted = count
