"""The ways to work out a convolution, of which each layer gets the one that costs least to train."""

from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from math import prod

import numpy as np

from coordinator.compiler.cost import cost_of
from coordinator.compiler.forms.layout import ByPosition, layout_of, take_positions
from coordinator.compiler.forms.pooling import max_pool
from coordinator.compiler.forms.tiles import by_tiles, tile_shapes
from coordinator.compiler.forms.winograd import MOST_POINTS, winograd
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.gradients.rule import column_sums, with_gradient
from coordinator.compiler.gradients.window import Sizes, Window
from coordinator.compiler.graph import (
    ABSENT,
    Node,
    Shape,
    Value,
    apply,
    expand,
    make_node,
    reshape,
    transpose,
)
from coordinator.compiler.passes import finish

# Gives a node's output, without the bias.
Way = Callable[[Node, Window], Value]

# A way is only considered if the tables that it puts in the plan have at most this many entries.
_LARGEST_TABLE = 1 << 19


def lower_convolution(node: Node, needs_gradient: Collection[int], pool: Node | None = None) -> Value:
    """`needs_gradient` holds the indices of the inputs that do, and `pool` is a MaxPool that follows."""
    y = _cheapest_way(*_alone(node, needs_gradient, pool))(node, _window(node))
    if node.input(2) is ABSENT:
        return y
    layout = layout_of(y) or ByPosition.of(y)
    return layout.leave(layout.enter(y) + layout.spread(node.input(2), prod(y.shape[2:])), y.shape)


def ways_for(node: Node, window: Window) -> Iterator[Way]:
    yield _as_written
    source, filters = node.inputs[:2]
    groups, taps = node.get("group", 1), prod(filters.shape[2:])
    positions, outputs = prod(source.shape[2:]), prod(node.output.shape[2:])
    if groups == 1 and taps == 1 and positions == outputs and not any(window.pads):
        yield from (_pointwise, partial(by_tiles, tile=(1,) * len(window.kernel)))
        return
    if taps * positions > _LARGEST_TABLE:
        return
    yield from (partial(by_tiles, tile=tile) for tile in tile_shapes(node, window))
    if groups == 1:
        yield _unfolded
        plain = (window.strides == 1).all() and (window.dilations == 1).all() and len(window.kernel) <= 2
        if plain and max(source.shape[2:]) ** 2 * MOST_POINTS <= _LARGEST_TABLE:
            yield from (partial(winograd, points=n) for n in range(window.kernel.max() + 1, MOST_POINTS + 1))
    elif groups == source.shape[1] == filters.shape[0]:
        yield _depthwise_by_taps


def _window(node: Node) -> Window:
    return Window.of(node, node.inputs[1].shape[2:])


def _alone(
    node: Node, needs_gradient: Collection[int], pool: Node | None
) -> tuple[Node, tuple[Value, ...], Node | None]:
    """The layer, what needs its gradient, and the pool, on stand-ins. Layers that are alike get the same."""
    source, layout = node.inputs[0], layout_of(node.inputs[0])
    x, filters = _stand_in("x", source.shape), _stand_in("filters", node.inputs[1].shape)
    layer = make_node("Conv", [layout.leave(x, source.shape) if layout else x, filters], node.attributes)
    wanted = tuple(value for index, value in enumerate((x, filters)) if index in needs_gradient)
    return layer, wanted, pool and make_node("MaxPool", [layer.output], pool.attributes)


@lru_cache(maxsize=512)
def _stand_in(_role: str, shape: Shape) -> Value:
    return Value(shape)


@lru_cache(maxsize=256)
def _cheapest_way(layer: Node, wanted: tuple[Value, ...], pool: Node | None) -> Way:
    return min(ways_for(layer, _window(layer)), key=lambda way: cost_of(_step(layer, wanted, pool, way)))


def _step(layer: Node, wanted: tuple[Value, ...], pool: Node | None, way: Way) -> list[Value]:
    """Forward and backward."""
    y = way(layer, _window(layer))
    if pool:
        pool = make_node("MaxPool", [y], pool.attributes)
        y = max_pool(pool) or pool.output
    y = (layout_of(y) or ByPosition.of(y)).enter(y)
    return finish([y, *backpropagate(y, Value(y.shape), wanted).values()])


def _as_written(node: Node, _: Window) -> Value:
    return apply("Conv", *node.inputs[:2], **node.attributes)


def _pointwise(node: Node, _: Window) -> Value:
    (source, filters), channels = node.inputs[:2], node.inputs[0].shape[1]
    rows = reshape(ByPosition.of(source).enter(source), (-1, channels))
    y = apply("Gemm", rows, reshape(filters, (-1, channels)), transB=1)
    return ByPosition.of(node.output).leave(y, node.output.shape)


def _unfolded(node: Node, window: Window) -> Value:
    """One product, with every window as a row. Unfolding copies a position's channels at a time."""
    source, outputs, table = node.inputs[0], node.output.shape[1], window.table(node)
    examples, channels = source.shape[:2]
    x, filters = ByPosition.of(source).enter(source), reshape(node.inputs[1], (outputs, channels, -1))

    def gradient(upstream: Value, index: int, x: Value, filters: Value) -> Value:
        """The input's is a convolution too, which saves folding the windows back."""
        if index == 0:
            inverse = np.full((len(table), x.shape[0] + 1), table.shape[1])
            np.put_along_axis(inverse, table, np.arange(table.shape[1])[None], axis=1)
            return _unfolded_product(upstream, inverse[:, :-1].T, transpose(filters, [2, 0, 1]))
        rows = reshape(_example_first(upstream, examples), (-1, outputs))
        product = apply("Gemm", rows, _windows(x, table.T, channels), transA=1)
        return transpose(reshape(product, (outputs, -1, channels)), [0, 2, 1])

    y = _unfolded_product(x, table.T, transpose(filters, [2, 1, 0]))
    if (window.strides == 1).all():
        y = with_gradient(y, gradient, [x, filters], [x, filters])
    return ByPosition.of(node.output).leave(y, node.output.shape)


def _unfolded_product(x: Value, table: Sizes, filters: Value) -> Value:
    """`filters` has an axis each for taps, channels and outputs."""
    _, channels, outputs = filters.shape
    product = apply("Gemm", _windows(x, table, channels), reshape(filters, (-1, outputs)))
    return reshape(transpose(reshape(product, (-1, len(table), outputs)), [1, 0, 2]), (len(table), -1))


def _windows(x: Value, table: Sizes, channels: int) -> Value:
    taken = take_positions(_example_first(x, x.shape[1] // channels), table)
    return reshape(taken, (-1, table.shape[1] * channels))


def _example_first(x: Value, examples: int) -> Value:
    return transpose(reshape(x, (x.shape[0], examples, -1)), [1, 0, 2])


def _depthwise_by_taps(node: Node, window: Window) -> Value:
    layout, table = ByPosition.of(node.output), window.table(node)
    taps = transpose(reshape(node.inputs[1], (layout.channels, 1, -1)), [2, 1, 0])
    taps = reshape(expand(taps, (len(table), layout.examples, layout.channels)), (len(table), 1, -1))
    windows = take_positions(layout.stacked(layout.enter(node.inputs[0])), table)
    products = reshape(windows, (*table.shape, -1)) * taps
    return layout.leave(column_sums(reshape(products, (len(table), -1))), node.output.shape)
