"""Convolution in fewer multiplications (Winograd 1980; Lavin and Gray 2016).

Tiles of the input and the filters are evaluated at a few points, multiplied point by point, and
interpolated. Every step is a product, so the gradients save as much as the forward pass.
"""

from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.forms.layout import ByPosition, take_positions
from coordinator.compiler.forms.tiles import places_in_tiles
from coordinator.compiler.gradients.window import Window
from coordinator.compiler.graph import FLOAT, Node, Value, apply, constant, reshape, swap_last_axes, transpose

# With infinity, eight. More would cost more than the sixth digit of each result.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MOST_POINTS = len(_POINTS) + 1


def winograd(node: Node, window: Window, *, points: int) -> Value:
    """By position, along one or two axes. Needs no stride or dilation, and kernels below `points`."""
    (source, filters), space = node.inputs[:2], node.output.shape[2:]
    outputs, channels = filters.shape[:2]
    sizes = zip(source.shape[2:], space, window.kernel, window.before, strict=True)
    axes, layout = [_Axis(*each, points) for each in sizes], ByPosition.of(node.output)
    evaluation = _on_every_axis([_powers(axis.points, axis.kernel) for axis in axes])
    weights = apply("Gemm", evaluation, reshape(filters, (outputs * channels, -1)), transB=1)
    weights = swap_last_axes(reshape(weights, (-1, outputs, channels)))
    tiles = _to_points(axes, ByPosition.of(source).enter(source))
    products = apply("MatMul", reshape(tiles, (weights.shape[0], -1, channels)), weights)
    interpolation = _on_every_axis([_powers(axis.points, axis.tile).T for axis in axes])
    y = layout.stacked(apply("Gemm", interpolation, reshape(products, (weights.shape[0], -1))))
    grid = np.arange(y.shape[1]).reshape(*(axis.tile for axis in axes), *(axis.tiles for axis in axes[::-1]))
    places = places_in_tiles(grid.swapaxes(len(axes), -1), space)
    return layout.leave(take_positions(y, places), node.output.shape)


class _Axis:
    def __init__(self, length: int, outputs: int, kernel: int, before: int, points: int) -> None:
        self.length, self.kernel, self._before = length, int(kernel), int(before)
        self.tiles = -(-outputs // (points - self.kernel + 1 if self.kernel > 1 else 1))
        self.tile = -(-outputs // self.tiles)
        self.points = self.tile + self.kernel - 1

    def to_points(self) -> NDArray[Any]:
        """For the whole axis, with its padding and the overlap of its tiles built in."""
        read = np.arange(self.points)[:, None] + self.tile * np.arange(self.tiles) - self._before
        picking = (read[..., None] == np.arange(self.length)).reshape(self.points, -1)
        return np.reshape(np.linalg.inv(_powers(self.points, self.points)).T @ picking, (-1, self.length))


def _powers(points: int, terms: int) -> NDArray[Any]:
    """Evaluates a polynomial at each point. At infinity, it is its last coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _on_every_axis(matrices: list[NDArray[Any]]) -> Value:
    return constant(reduce(np.kron, matrices), FLOAT)


def _to_points(axes: list[_Axis], x: Value) -> Value:
    """Gives the points of each axis, and then the tiles of each from the last."""
    done = 1
    for axis, following in zip_longest(axes, axes[1:]):
        x = apply("MatMul", constant(axis.to_points(), FLOAT), reshape(x, (done, axis.length, -1)))
        done *= axis.points
        if following:
            x = transpose(reshape(x, (done, axis.tiles, following.length, -1)), [0, 2, 1, 3])
    return x
