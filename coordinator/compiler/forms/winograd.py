"""Convolution in fewer multiplications (Winograd 1980; Lavin and Gray 2016).

Tiles of the input and the filters are evaluated at a few points, multiplied point by point, and
interpolated. Every step is a product, so the gradients save as much as the forward pass.
"""

from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.cost import cheapest
from coordinator.compiler.forms.layout import ByPosition, take_positions
from coordinator.compiler.forms.tiles import places_in_tiles
from coordinator.compiler.gradients import backpropagate_linear
from coordinator.compiler.gradients.rule import with_gradient
from coordinator.compiler.gradients.window import Sizes, Window, flat_positions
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

    @property
    def reads(self) -> Sizes:
        """Where each point of each tile falls, which may be in the padding."""
        return np.asarray(np.arange(self.points)[:, None] + self.tile * np.arange(self.tiles) - self._before)

    @property
    def to_points(self) -> NDArray[Any]:
        return np.linalg.inv(_powers(self.points, self.points)).T


def _powers(points: int, terms: int) -> NDArray[Any]:
    """Evaluates a polynomial at each point. At infinity, it is its last coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _on_every_axis(matrices: list[NDArray[Any]]) -> Value:
    return constant(reduce(np.kron, matrices), FLOAT)


def _to_points(axes: list[_Axis], x: Value) -> Value:
    """A row for each point, of the tiles along each axis from the last. Each direction goes its own way."""
    ways = [partial(way, axes) for way in (_by_whole_axes, _by_gathering)]

    def gradient(upstream: Value, _: int) -> Value:
        return cheapest([backpropagate_linear(way, x.shape, upstream) for way in ways], [upstream])

    return with_gradient(cheapest([way(x) for way in ways], [x]), gradient, [x])


def _by_whole_axes(axes: list[_Axis], x: Value) -> Value:
    """Each matrix has the padding and the overlap of tiles built in, so its cost grows with the axis."""
    done = 1
    for axis, following in zip_longest(axes, axes[1:]):
        picking = (axis.reads[..., None] == np.arange(axis.length)).reshape(axis.points, -1)
        matrix = constant((axis.to_points @ picking).reshape(-1, axis.length), FLOAT)
        x = apply("MatMul", matrix, reshape(x, (done, axis.length, -1)))
        done *= axis.points
        if following:
            x = transpose(reshape(x, (done, axis.tiles, following.length, -1)), [0, 2, 1, 3])
    return reshape(x, (done, -1))


def _by_gathering(axes: list[_Axis], x: Value) -> Value:
    table = flat_positions([axis.reads for axis in axes], [axis.length for axis in axes])
    table = table.reshape(len(table), axes[0].tiles, -1).swapaxes(1, 2)
    tiles = reshape(take_positions(reshape(x, (1, *x.shape)), table), (len(table), -1))
    return apply("Gemm", _on_every_axis([axis.to_points for axis in axes]), tiles)
