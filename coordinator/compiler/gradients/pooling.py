"""Gradients of pooling."""

from math import prod

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from coordinator.compiler.gradients.rule import ANY, Rule, scatter_add
from coordinator.compiler.gradients.window import WINDOW_ATTRIBUTES, Window
from coordinator.compiler.graph import (
    ABSENT,
    FLOAT,
    Node,
    Value,
    apply,
    constant,
    expand,
    indicator,
    make_node,
    reshape,
)

_LARGEST_EXACT_FLOAT = 1 << 24


def _max_pool(node: Node, upstream: Value, _: int) -> Value:
    """Of equal values in a window, the first takes the whole gradient, as in torch."""
    source = node.inputs[0]
    window = Window.of(node, node.get("kernel_shape"))
    if window.tiles and prod(source.shape[2:]) <= _LARGEST_EXACT_FLOAT:
        planes, positions = prod(source.shape[:2]), _positions_in_tiles(node, window)
    else:
        planes, positions = 1, make_node("MaxPool", [source], node.attributes, outputs=2).outputs[1]
    flat = (planes, upstream.size // planes)
    gradient = scatter_add(
        (planes, source.size // planes), reshape(positions, flat), reshape(upstream, flat), 1
    )
    return reshape(gradient, source.shape)


def _positions_in_tiles(node: Node, window: Window) -> Value:
    """Where each maximum is, counted back from the end of its plane.

    Asked for indices, MaxPool is nearly 20 times slower. So this pools a second time, over each maximum's
    distance from the end.
    """
    source = node.inputs[0]
    space = source.shape[2:]
    scales = constant([1, 1, *window.kernel], FLOAT)
    maxima = apply(
        "Resize",
        node.output,
        ABSENT,
        scales,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    distances = reshape(apply("Range", prod(space), 0, -1), space)
    marked = indicator("Equal", window.crop(source), maxima) * window.crop(distances)
    return apply("Cast", -apply("MaxPool", marked, **node.attributes), to=TensorProto.INT32)


def _average_pool(node: Node, upstream: Value, _: int) -> Value:
    source = node.inputs[0]
    window = Window.of(node, node.get("kernel_shape"))
    shares = upstream / constant(divisors(node, with_padding=node.get("count_include_pad", 0)), FLOAT)
    planes = reshape(shares, (prod(source.shape[:2]), 1, *upstream.shape[2:]))
    ones = expand(constant(1, FLOAT), (1, 1, *window.kernel.tolist()))
    return reshape(window.spread(planes, ones, groups=1), source.shape)


def divisors(node: Node, *, with_padding: bool) -> NDArray[np.int64]:
    """How many values each window averages. What `ceil_mode` adds beyond the padding never counts."""
    window = Window.of(node, node.get("kernel_shape"))
    count = len(window.kernel)
    pads = node.get("pads", window.pads if node.get("auto_pad", "").startswith("SAME") else [0] * 2 * count)
    counted = pads if with_padding else [0] * 2 * count
    counts = np.ones((), np.int64)
    for axis, (length, outputs) in enumerate(
        zip(node.inputs[0].shape[2:], node.output.shape[2:], strict=True)
    ):
        read = window.reads(axis, outputs)
        inside = (read >= -counted[axis]) & (read < length + counted[count + axis])
        counts = np.multiply.outer(counts, inside.sum(axis=0))
    return counts


RULES = {
    "MaxPool": Rule(_max_pool, {**WINDOW_ATTRIBUTES, "ceil_mode": ANY, "storage_order": [0]}),
    "AveragePool": Rule(_average_pool, {**WINDOW_ATTRIBUTES, "ceil_mode": ANY, "count_include_pad": ANY}),
}
