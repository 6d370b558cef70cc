"""Pooling within a layout."""

from functools import reduce
from math import prod

import numpy as np

from coordinator.compiler.forms.layout import ByPosition, layout_of, take_positions
from coordinator.compiler.gradients.pooling import divisors
from coordinator.compiler.gradients.reduction import reduced_axes
from coordinator.compiler.gradients.rule import column_sums, unbroadcast, with_gradient
from coordinator.compiler.gradients.window import Sizes, Window
from coordinator.compiler.graph import FLOAT, Node, Value, apply, constant, indicator, reshape, split

_MOST_TAPS = 5


def max_pool(node: Node) -> Value | None:
    """One axis at a time from the last, so that the first of equal values wins, as in torch."""
    source, window = node.inputs[0], Window.of(node, node.get("kernel_shape"))
    if not (layout := layout_of(source)) or window.kernel.max() > _MOST_TAPS:
        return None
    x, lengths = layout.stacked(layout.enter(source)), source.shape[2:]
    if window.tiles and (taken := x.made_by("Gather")) and (places := _places(taken)) is not None:
        # One move serves for both, and none is needed if a convolution's tiles are these windows.
        return layout.leave(_largest(taken.inputs[0], places[window.table(node)]), node.output.shape)
    outer = x.shape[0]
    for axis in reversed(range(len(lengths))):
        read = window.reads(axis, node.output.shape[2 + axis])
        inside = (read >= 0) & (read < lengths[axis])
        # Reading a window's own values twice changes nothing, and stands in for padding.
        read = read.clip(np.where(inside, read, lengths[axis]).min(0), np.where(inside, read, 0).max(0))
        if np.array_equal(read.T.ravel(), np.arange(lengths[axis])):
            x = reshape(x, (outer * prod(lengths[:axis]) * read.shape[1], len(read), -1))
            x = _largest(x, np.arange(len(read))[:, None])
        else:
            x = _largest(reshape(x, (outer * prod(lengths[:axis]), lengths[axis], -1)), read)
    return layout.leave(x, node.output.shape)


def _places(gather: Node) -> Sizes | None:
    """What it takes, if it is a `take_positions`."""
    source, table = gather.inputs
    if gather.get("axis") != 1 or source.rank != 3 or table.constant is None:
        return None
    return np.asarray(table.constant % source.shape[1])


def _largest(x: Value, table: Sizes) -> Value:
    """Of the positions in each column of the table."""
    taps = reshape(take_positions(x, table), (x.shape[0], len(table), -1))
    return reduce(_first_largest, split(taps, 1, [1] * len(table)))


def _first_largest(first: Value, second: Value) -> Value:
    return with_gradient(apply("Max", first, second), _largest_gradient, [first, second], [first, second])


def _largest_gradient(upstream: Value, index: int, first: Value, second: Value) -> Value:
    of_second = upstream * indicator("Less", first, second)
    return of_second if index else upstream - of_second


def average_pool(node: Node) -> Value | None:
    source, window = node.inputs[0], Window.of(node, node.get("kernel_shape"))
    if not (layout := layout_of(source)) or window.kernel.max() > _MOST_TAPS:
        return None
    x, table = layout.stacked(layout.enter(source)), window.table(node)
    taps = reshape(take_positions(x, table), (x.shape[0], len(table), -1))
    sums = layout.stacked(unbroadcast(taps, (x.shape[0], 1, taps.shape[2])))
    shares = 1 / divisors(node, with_padding=node.get("count_include_pad", 0)).reshape(-1, 1)
    return layout.leave(sums * constant(shares if np.ptp(shares) else shares[0], FLOAT), node.output.shape)


def mean_over_space(node: Node) -> Value | None:
    source = node.inputs[0]
    if not layout_of(source) or sorted(reduced_axes(node)) != list(range(2, source.rank)):
        return None
    x = ByPosition.of(source).enter(source)
    return reshape(column_sums(x) / x.shape[0], node.output.shape)
