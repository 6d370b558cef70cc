"""Gradients of convolution, with any stride, dilation, padding and grouping."""

import numpy as np

from coordinator.compiler.gradients.rule import ANY, Rule, pad
from coordinator.compiler.gradients.window import WINDOW_ATTRIBUTES, Window
from coordinator.compiler.graph import Node, Value, apply, integers, reshape, transpose


def _convolution(node: Node, upstream: Value, index: int) -> Value:
    source, filters = node.inputs[:2]
    window, groups = Window.of(node, filters.shape[2:]), node.get("group", 1)
    if index == 0:
        return window.spread(upstream, filters, groups)
    return (
        _filter_gradient(window.crop(source), upstream, window, groups) if index == 1 else _of_bias(upstream)
    )


def _transposed(node: Node, upstream: Value, index: int) -> Value:
    """It is the gradient of a convolution, which is therefore its own."""
    source, filters = node.inputs[:2]
    kept = {
        name: node.get(name) for name in ("dilations", "group", "pads", "strides") if name in node.attributes
    }
    back = apply("Conv", upstream, filters, **kept)
    assert back.node
    # With dilation, `output_padding` can add whole windows that no input reached.
    extra, none = np.subtract(back.shape, source.shape)[2:], [0] * (source.rank - 2)
    if index == 0:
        return pad(back, none, (-extra).tolist())
    return _convolution(back.node, pad(source, none, extra.tolist()), 1) if index == 1 else _of_bias(upstream)


def _of_bias(upstream: Value) -> Value:
    """Two sums over contiguous memory are much quicker than one over scattered axes."""
    planes = apply("ReduceSum", reshape(upstream, (*upstream.shape[:2], -1)), integers([2]), keepdims=0)
    return apply("ReduceSum", planes, integers([0]), keepdims=0)


def _filter_gradient(source: Value, upstream: Value, window: Window, groups: int) -> Value:
    """A convolution in which batch and channels swap roles, and so do strides and dilations."""
    rows, channels, *space = source.shape
    grouped = reshape(source, (rows, groups, channels // groups, *space))
    swapped = transpose(grouped, [2, 1, 0, *range(3, grouped.rank)])
    gradient = apply(
        "Conv",
        reshape(swapped, (channels // groups, groups * rows, *space)),
        _swap_leading_axes(upstream),
        group=groups,
        strides=window.dilations.tolist(),
        dilations=window.strides.tolist(),
        pads=window.pads,
    )
    return _swap_leading_axes(gradient)


def _swap_leading_axes(value: Value) -> Value:
    return transpose(value, [1, 0, *range(2, value.rank)])


RULES = {
    "Conv": Rule(_convolution, {**WINDOW_ATTRIBUTES, "group": ANY}, inputs=3),
    "ConvTranspose": Rule(
        _transposed,
        {**WINDOW_ATTRIBUTES, "auto_pad": ["NOTSET", "VALID"], "group": ANY, "output_padding": ANY},
        inputs=3,
    ),
}
