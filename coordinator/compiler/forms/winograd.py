"""Convolution in fewer multiplications (Winograd 1980; Lavin and Gray 2016).

Tiles of the input and the filters are evaluated at a few points, multiplied point by point, and
interpolated. Every step is a product, so the gradients save as much as the forward pass.
"""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.gradients.window import Window
from coordinator.compiler.graph import FLOAT, Node, Value, apply, constant, reshape, swap_last_axes, transpose

# With infinity, eight. More would cost more than the sixth digit of each result.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MOST_POINTS = len(_POINTS) + 1


def winograd(node: Node, window: Window, x: Value, *, points: int) -> Value:
    """Takes and gives the layout by position. Needs no stride or dilation, and kernels below `points`."""
    source, filters = node.inputs[:2]
    outputs, channels = filters.shape[:2]
    axes = [
        _Axis(*sizes, points)
        for sizes in zip(source.shape[2:], node.output.shape[2:], window.kernel, window.before, strict=True)
    ]
    count = len(axes)
    by_point = [*range(0, 2 * count, 2), *range(1, 2 * count, 2), 2 * count]
    tiles = _along_each_axis([axis.to_points() for axis in axes], x)
    tiles = transpose(
        reshape(tiles, [*(n for axis in axes for n in (axis.points, axis.tiles)), -1]), by_point
    )
    evaluation = constant(reduce(np.kron, [_powers(axis.points, axis.kernel) for axis in axes]), FLOAT)
    weights = apply("Gemm", evaluation, reshape(filters, (outputs * channels, -1)), transB=1)
    weights = swap_last_axes(reshape(weights, (-1, outputs, channels)))
    products = apply("MatMul", reshape(tiles, (evaluation.shape[0], -1, channels)), weights)
    products = transpose(reshape(products, (*tiles.shape[:-1], -1)), np.argsort(by_point).tolist())
    return _along_each_axis([axis.from_points() for axis in axes], products, backwards=True)


class _Axis:
    """The matrices for a whole axis, with its padding and the overlap of its tiles built in."""

    def __init__(self, length: int, outputs: int, kernel: int, before: int, points: int) -> None:
        self._length, self._outputs, self._before = length, outputs, int(before)
        self.kernel = int(kernel)
        self.tiles = -(-outputs // (points - self.kernel + 1 if self.kernel > 1 else 1))
        self._tile = -(-outputs // self.tiles)
        self.points = self._tile + self.kernel - 1

    def to_points(self) -> NDArray[Any]:
        read = np.arange(self.points)[:, None] + self._tile * np.arange(self.tiles) - self._before
        picking = (read[..., None] == np.arange(self._length)).reshape(self.points, -1)
        return np.reshape(np.linalg.inv(_powers(self.points, self.points)).T @ picking, (-1, self._length))

    def from_points(self) -> NDArray[Any]:
        matrix = np.einsum("pi,tu->tipu", _powers(self.points, self._tile), np.eye(self.tiles))
        return np.reshape(matrix, (-1, self.points * self.tiles))[: self._outputs]


def _powers(points: int, terms: int) -> NDArray[Any]:
    """Evaluates a polynomial at each point. At infinity, it is its last coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _along_each_axis(matrices: list[NDArray[Any]], x: Value, *, backwards: bool = False) -> Value:
    sizes = [matrix.shape[1] for matrix in matrices]
    for axis in range(len(sizes))[:: -1 if backwards else 1]:
        stacked = reshape(x, (prod(sizes[:axis]), sizes[axis], -1))
        x, sizes[axis] = apply("MatMul", constant(matrices[axis], FLOAT), stacked), len(matrices[axis])
    return reshape(x, (prod(sizes), -1))
