"""The ways to work out a convolution, of which each layer gets the one that costs least to train."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.cost import cost_of
from coordinator.compiler.forms.layout import by_example, by_position, for_each_example, windows_of
from coordinator.compiler.forms.winograd import MOST_POINTS, winograd
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.gradients.rule import column_sums, with_gradient
from coordinator.compiler.gradients.window import Window
from coordinator.compiler.graph import (
    ABSENT,
    FLOAT,
    Node,
    Value,
    apply,
    constant,
    expand,
    make_node,
    reshape,
    transpose,
)
from coordinator.compiler.passes import finish

# Takes the node and its input by position, and gives its output by position, without the bias.
Way = Callable[[Node, Window, Value], Value]

# A way is only considered if the tables that it puts in the plan have at most this many entries.
_LARGEST_TABLE = 1 << 19


def lower_convolution(node: Node, needs_gradient: Collection[int]) -> Value:
    """`needs_gradient` holds the indices of the inputs that do."""
    window = Window.of(node, node.inputs[1].shape[2:])
    way = min(ways_for(node, window), key=partial(_cost, node, window, needs_gradient))
    y = way(node, window, by_position(node.inputs[0]))
    if node.input(2) is not ABSENT:
        y += for_each_example(node.input(2), *node.output.shape[:2])
    return by_example(y, node.output.shape)


def ways_for(node: Node, window: Window) -> Iterator[Way]:
    yield _as_written
    source, filters = node.inputs[:2]
    groups, taps = node.get("group", 1), prod(filters.shape[2:])
    positions, outputs = prod(source.shape[2:]), prod(node.output.shape[2:])
    if groups == 1 and taps == 1 and positions == outputs and not any(window.pads):
        yield _pointwise
    elif taps * positions > _LARGEST_TABLE:
        return
    elif groups == 1:
        yield from (_unfolded_by_channel, _unfolded)
        if (window.strides == 1).all() and (window.dilations == 1).all() and len(window.kernel) <= 2:
            counts = range(int(window.kernel.max()) + 1, MOST_POINTS + 1)
            if max(source.shape[2:]) ** 2 * MOST_POINTS <= _LARGEST_TABLE:
                yield from (partial(winograd, points=points) for points in counts)
    elif groups == source.shape[1] == filters.shape[0]:
        yield _depthwise_by_taps
        if taps * positions * outputs <= _LARGEST_TABLE:
            yield _depthwise_by_matrices


def _cost(node: Node, window: Window, needs_gradient: Collection[int], way: Way) -> float:
    """Of this layer alone, forward and backward."""
    shape = node.inputs[0].shape
    x, filters = Value((prod(shape[2:]), prod(shape[:2]))), Value(node.inputs[1].shape)
    y = way(make_node("Conv", [by_example(x, shape), filters], node.attributes), window, x)
    wanted = [value for index, value in enumerate((x, filters)) if index in needs_gradient]
    return cost_of(finish([y, *backpropagate(y, Value(y.shape), wanted).values()]))


def _as_written(node: Node, _: Window, x: Value) -> Value:
    return by_position(apply("Conv", by_example(x, node.inputs[0].shape), node.inputs[1], **node.attributes))


def _pointwise(node: Node, _: Window, x: Value) -> Value:
    outputs, channels = node.inputs[1].shape[:2]
    product = apply(
        "Gemm", reshape(x, (-1, channels)), reshape(node.inputs[1], (outputs, channels)), transB=1
    )
    return reshape(product, (x.shape[0], -1))


def _unfolded(node: Node, window: Window, x: Value) -> Value:
    """One product, with every window as a row. Unfolding copies a position's channels at a time."""
    (examples, channels), outputs = node.inputs[0].shape[:2], node.output.shape[1]
    filters = reshape(node.inputs[1], (outputs, channels, -1))
    table = window.table(node)
    y = _unfolded_product(x, table.T, transpose(filters, [2, 1, 0]))
    if (window.strides > 1).any():
        return y
    # The input's gradient is a convolution too, which saves folding the windows back.
    inverse = np.full((len(table), x.shape[0] + 1), table.shape[1], np.int32)
    np.put_along_axis(inverse, table, np.arange(table.shape[1])[None], axis=1)

    def gradient(upstream: Value, index: int, x: Value, filters: Value) -> Value:
        if index == 0:
            return _unfolded_product(upstream, inverse[:, :-1].T, transpose(filters, [2, 0, 1]))
        product = apply(
            "Gemm", _example_first(upstream, examples, outputs), _rows(x, table.T, channels), transA=1
        )
        return transpose(reshape(product, (outputs, -1, channels)), [0, 2, 1])

    return with_gradient(y, gradient, [x, filters], [x, filters])


def _unfolded_product(x: Value, table: NDArray[np.int32], filters: Value) -> Value:
    """`filters` has an axis each for taps, channels and outputs."""
    _, channels, outputs = filters.shape
    product = apply("Gemm", _rows(x, table, channels), reshape(filters, (-1, outputs)))
    return reshape(transpose(reshape(product, (-1, len(table), outputs)), [1, 0, 2]), (len(table), -1))


def _rows(x: Value, table: NDArray[np.int32], channels: int) -> Value:
    examples = x.shape[1] // channels
    source = reshape(_example_first(x, examples, channels), (examples, -1, channels))
    return reshape(windows_of(source, table, axis=1), (-1, table.shape[1] * channels))


def _example_first(x: Value, examples: int, channels: int) -> Value:
    return reshape(transpose(reshape(x, (-1, examples, channels)), [1, 0, 2]), (-1, channels))


def _unfolded_by_channel(node: Node, window: Window, x: Value) -> Value:
    """For few channels: unfolding copies a position's examples at a time."""
    (examples, channels), outputs = node.inputs[0].shape[:2], node.output.shape[1]
    planes = reshape(transpose(reshape(x, (-1, channels)), [1, 0]), (channels, -1, examples))
    filters = reshape(node.inputs[1], (outputs, -1))
    columns = reshape(windows_of(planes, window.table(node), axis=1), (filters.shape[1], -1))
    return reshape(apply("Gemm", columns, filters, transA=1, transB=1), (-1, examples * outputs))


def _depthwise_by_taps(node: Node, window: Window, x: Value) -> Value:
    examples, channels = node.inputs[0].shape[:2]
    taps = reshape(transpose(reshape(node.inputs[1], (channels, -1)), [1, 0]), (-1, 1, channels))
    taps = reshape(expand(taps, (taps.shape[0], examples, channels)), (-1, 1, examples * channels))
    products = windows_of(x, window.table(node), axis=0) * taps
    return reshape(column_sums(reshape(products, (taps.shape[0], -1))), (-1, x.shape[1]))


def _depthwise_by_matrices(node: Node, window: Window, x: Value) -> Value:
    """On a small map, each channel's filter is a matrix from all its positions to all its outputs."""
    (examples, channels), table = node.inputs[0].shape[:2], window.table(node)
    picking = constant((table[..., None] == np.arange(x.shape[0])).reshape(len(table), -1), FLOAT)
    matrices = apply("Gemm", reshape(node.inputs[1], (channels, -1)), picking)
    planes = reshape(transpose(reshape(x, (-1, channels)), [1, 0]), (channels, -1, examples))
    product = apply("MatMul", reshape(matrices, (channels, -1, x.shape[0])), planes)
    return reshape(transpose(reshape(product, (channels, -1)), [1, 0]), (-1, x.shape[1]))
