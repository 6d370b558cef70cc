"""Gradients of convolution, with any stride, dilation, padding and grouping."""

from coordinator.compiler.gradients.rule import ANY, Rule
from coordinator.compiler.gradients.window import WINDOW_ATTRIBUTES, Window
from coordinator.compiler.graph import Node, Value, apply, integers, reshape, transpose


def _convolution(node: Node, upstream: Value, index: int) -> Value:
    source, filters = node.inputs[:2]
    window, groups = Window.of(node, filters.shape[2:]), node.get("group", 1)
    if index == 0:
        return window.spread(upstream, filters, groups)
    if index == 1:
        return _filter_gradient(window.crop(source), upstream, window, groups)
    # Two sums over contiguous memory are much quicker than one over scattered axes.
    planes = reshape(
        upstream, (*upstream.shape[:2], upstream.size // (upstream.shape[0] * upstream.shape[1]))
    )
    return apply(
        "ReduceSum", apply("ReduceSum", planes, integers([2]), keepdims=0), integers([0]), keepdims=0
    )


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


RULES = {"Conv": Rule(_convolution, {**WINDOW_ATTRIBUTES, "group": ANY}, inputs=3)}
