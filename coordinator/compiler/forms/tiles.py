"""Convolution a tile of outputs at a time, by channel.

The filters become one sparse matrix from a patch of the input to a tile of the output, and every tile of
every example is a column. Larger tiles multiply more zeros, but copy each input fewer times and fill the
processor's vectors where channels are few. A tile of one position is plain unfolding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.cost import cheapest
from coordinator.compiler.forms.layout import ByChannel, take_positions
from coordinator.compiler.gradients import backpropagate_linear
from coordinator.compiler.gradients.rule import with_gradient, without_gradient
from coordinator.compiler.gradients.window import Sizes, Window, flat_positions
from coordinator.compiler.graph import FLOAT, Node, Shape, Value, apply, constant, reshape, transpose

_SIDES = (2, 4, 8)
# Entries in the plan's table of where each tap goes, and in one group's matrix.
_LARGEST_TABLE = 1 << 16
_LARGEST_MATRIX = 1 << 16


def tile_shapes(node: Node, window: Window) -> Iterator[Shape]:
    """One position, small cubes, a strip along the first axis, and the whole output."""
    space, filters = node.output.shape[2:], node.inputs[1]
    single = (1,) * len(space)
    yield single
    cubes = [tuple(min(side, length) for length in space) for side in _SIDES]
    for tile in sorted({*cubes, (space[0], *single[1:]), space} - {single}):
        reach = (np.array(tile) - 1) * window.strides + (window.kernel - 1) * window.dilations + 1
        entries = prod(tile) * np.minimum(reach, node.inputs[0].shape[2:]).prod()
        pairs = prod(filters.shape[:2]) // node.get("group", 1)
        if entries * window.kernel.prod() <= _LARGEST_TABLE and entries * pairs <= _LARGEST_MATRIX:
            yield tile


def by_tiles(node: Node, window: Window, *, tile: Shape) -> Value:
    source, groups = node.inputs[0], node.get("group", 1)
    inward, outward = ByChannel.of(source), ByChannel.of(node.output)
    x = inward.stacked(inward.enter(source))
    filters = reshape(node.inputs[1], (groups, outward.channels // groups, inward.channels // groups, -1))
    forward = _Tiling([_forward_axis(node, window, *each) for each in enumerate(tile)])

    def gradient(upstream: Value, index: int, filters: Value) -> Value:
        """The input's is folded back from the patches, or else is a convolution of its own."""
        if index:
            return upstream
        folded = backpropagate_linear(partial(forward.product, filters=filters), x.shape, upstream)
        back = _Tiling([_backward_axis(node, window, *each) for each in enumerate(tile)])
        tiles = back.product(upstream, transpose(filters, [0, 2, 1, 3]), forward.places)
        return cheapest([folded, take_positions(tiles, back.places)], [upstream, filters])

    y = forward.product(without_gradient(x), filters)
    y = with_gradient(y, gradient, [x, y], [filters])
    return outward.leave(take_positions(y, forward.places), node.output.shape)


def places_in_tiles(grid: Sizes, lengths: Sequence[int]) -> Sizes:
    """`grid` has the axes of a tile, then those along which tiles lie. Gives each position's entry."""
    count = len(lengths)
    paired = grid.transpose([axis + shift for axis in range(count) for shift in (count, 0)])
    whole = paired.reshape(np.multiply(grid.shape[:count], grid.shape[count:]))
    return np.ravel(whole[tuple(map(slice, lengths))])


@dataclass(frozen=True)
class _Axis:
    """`offsets[tap, target]` is what the first tile reads, or NaN. Each next one reads `step` further on."""

    offsets: NDArray[Any]
    step: int
    sources: int
    targets: int

    @property
    def tile(self) -> int:
        return int(self.offsets.shape[1])

    @property
    def starts(self) -> Sizes:
        return np.arange(-(-self.targets // self.tile)) * self.step

    @property
    def patch(self) -> Sizes:
        """The offsets, less those that are padding for every tile."""
        offsets = np.unique(self.offsets[~np.isnan(self.offsets)]).astype(np.int64)
        read = offsets[:, None] + self.starts
        inside = offsets[((read >= 0) & (read < self.sources)).any(axis=1)]
        return inside if inside.size else np.array([-1])


def _forward_axis(node: Node, window: Window, axis: int, tile: int) -> _Axis:
    lengths = node.inputs[0].shape[2 + axis], node.output.shape[2 + axis]
    return _Axis(window.reads(axis, tile), tile * window.strides[axis], *lengths)


def _backward_axis(node: Node, window: Window, axis: int, tile: int) -> _Axis:
    outputs, inputs, stride = (
        node.output.shape[2 + axis],
        node.inputs[0].shape[2 + axis],
        window.strides[axis],
    )
    distances = np.arange(inputs if tile == outputs else tile * stride) - window.reads(axis, 1)
    return _Axis(np.where(distances % stride, np.nan, distances // stride), tile, outputs, inputs)


class _Tiling:
    def __init__(self, axes: Sequence[_Axis]) -> None:
        patches = [(axis, axis.patch) for axis in axes]
        self._picks = reduce(np.kron, [axis.offsets[..., None] == patch for axis, patch in patches])
        self._reads = flat_positions(
            [patch[:, None] + axis.starts for axis, patch in patches], [axis.sources for axis in axes]
        )
        grid = [*(axis.tile for axis in axes), *(len(axis.starts) for axis in axes)]
        self.places = places_in_tiles(np.arange(prod(grid)).reshape(grid), [axis.targets for axis in axes])
        """Where each position is in the product."""

    def product(self, x: Value, filters: Value, places: Sizes | None = None) -> Value:
        """`filters` is (groups, outputs, channels, taps). `places` says where `x` has each position."""
        groups, outputs = filters.shape[:2]
        reads = self._reads if places is None else np.append(places, x.shape[1])[self._reads]
        patches, matrices = take_positions(x, reads), self._matrices(filters)
        if groups == 1:
            y = apply(
                "Gemm", reshape(matrices, matrices.shape[1:]), reshape(patches, (matrices.shape[2], -1))
            )
        else:
            y = apply("MatMul", matrices, reshape(patches, (groups, matrices.shape[2], -1)))
        return reshape(y, (groups * outputs, -1, x.shape[2]))

    def _matrices(self, filters: Value) -> Value:
        (groups, outputs, channels, taps), (_, tile, patch) = filters.shape, self._picks.shape
        picks = self._picks.reshape(taps, -1)
        if not np.array_equal(picks, np.eye(taps, dtype=bool)):
            filters = apply("Gemm", reshape(filters, (-1, taps)), constant(picks, FLOAT))
        spread = transpose(reshape(filters, (groups * outputs, channels, tile, patch)), [0, 2, 1, 3])
        return reshape(spread, (groups, outputs * tile, channels * patch))
