"""A seeded rotation that spreads a vector's energy evenly, so that a few bits serve every coordinate."""

from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_agent.core.randomness import Entropy, random_signs

BLOCK = 1024
_SIDE = 32

Floats = NDArray[np.float32]

# The 1,024-point transform is this 32-point one along two axes: two matrix products, which BLAS does well.
_HADAMARD: Floats = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 5)


def padded_size(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


class Rotation:
    """Each column of a (1024, blocks) grid is one block.

    Turning each row by a random step deals neighbouring values to different blocks, as a full permutation
    would, at the cost of a copy.
    """

    def __init__(self, size: int, public: Entropy) -> None:
        self._size = size
        self._blocks = padded_size(size) // BLOCK
        self._steps = np.frombuffer(public(4 * BLOCK), "<u4").astype(np.intp) % self._blocks
        self._signs = random_signs(public, BLOCK * self._blocks).reshape(BLOCK, self._blocks)

    def apply(self, values: NDArray[np.floating], *, scale: float) -> Floats:
        """The rotated grid, times `scale`."""
        grid = np.zeros((BLOCK, self._blocks), np.float32)
        grid.ravel()[: self._size] = values
        grid = _turn_rows(grid, self._steps)
        grid *= self._signs
        return _transform(grid, scale)

    def undo(self, grid: Floats, *, scale: float) -> Floats:
        grid = _transform(grid, 1 / scale)
        grid *= self._signs
        return _turn_rows(grid, -self._steps % self._blocks).ravel()[: self._size]


def _turn_rows(grid: Floats, steps: NDArray[np.intp]) -> Floats:
    turns = sliding_window_view(np.concatenate([grid, grid], axis=1), grid.shape[1], axis=1)
    return turns[np.arange(BLOCK), steps]


def _transform(grid: Floats, scale: float) -> Floats:
    half = (_HADAMARD * np.float32(scale / _SIDE)) @ grid.reshape(_SIDE, -1)
    return (_HADAMARD @ half.reshape(_SIDE, _SIDE, -1)).reshape(grid.shape)
