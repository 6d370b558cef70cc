"""Pooling in the layout by position."""

from functools import reduce
from math import prod

import numpy as np

from coordinator.compiler.forms.layout import by_example, by_position, is_by_position, windows_of
from coordinator.compiler.gradients.pooling import divisors
from coordinator.compiler.gradients.reduction import reduced_axes
from coordinator.compiler.gradients.rule import column_sums, with_gradient
from coordinator.compiler.gradients.window import Window
from coordinator.compiler.graph import FLOAT, Node, Value, apply, constant, indicator, reshape, split

_MOST_TAPS = 5


def max_pool(node: Node) -> Value | None:
    """One axis at a time from the last, so that the first of equal values wins, as in torch."""
    source, window = node.inputs[0], Window.of(node, node.get("kernel_shape"))
    if not is_by_position(source) or window.kernel.max() > _MOST_TAPS:
        return None
    x, lengths = by_position(source), source.shape[2:]
    for axis in reversed(range(len(lengths))):
        read = window.reads(axis, node.output.shape[2 + axis])
        inside = (read >= 0) & (read < lengths[axis])
        # Reading a window's own values twice changes nothing, and stands in for padding.
        read = read.clip(np.where(inside, read, lengths[axis]).min(0), np.where(inside, read, 0).max(0))
        x = reshape(x, (prod(lengths[:axis]), lengths[axis], -1))
        if np.array_equal(read.T.ravel(), np.arange(lengths[axis])):
            taps = reshape(x, (-1, len(read), x.shape[2]))
        else:
            taps = apply("Gather", x, constant(read), axis=1)
        x = reduce(_first_largest, split(taps, 1, [1] * len(read)))
    return by_example(x, node.output.shape)


def _first_largest(first: Value, second: Value) -> Value:
    return with_gradient(apply("Max", first, second), _largest_gradient, [first, second], [first, second])


def _largest_gradient(upstream: Value, index: int, first: Value, second: Value) -> Value:
    of_second = upstream * indicator("Less", first, second)
    return of_second if index else upstream - of_second


def average_pool(node: Node) -> Value | None:
    source, window = node.inputs[0], Window.of(node, node.get("kernel_shape"))
    if not is_by_position(source) or window.kernel.max() > _MOST_TAPS:
        return None
    table = window.table(node)
    sums = column_sums(reshape(windows_of(by_position(source), table, axis=0), (len(table), -1)))
    shares = 1 / divisors(node, with_padding=node.get("count_include_pad", 0)).reshape(-1, 1)
    return by_example(reshape(sums, (len(shares), -1)) * constant(shares, FLOAT), node.output.shape)


def mean_over_space(node: Node) -> Value | None:
    source = node.inputs[0]
    if not is_by_position(source) or sorted(reduced_axes(node)) != list(range(2, source.rank)):
        return None
    x = by_position(source)
    return reshape(column_sums(x) / x.shape[0], node.output.shape)
