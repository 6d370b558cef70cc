"""Gradients of convolution, with any stride, dilation, padding and grouping."""

from math import prod

import numpy as np

from coordinator.compiler.gradients.rule import ANY, Rule, pad
from coordinator.compiler.gradients.window import WINDOW_ATTRIBUTES, Sizes, Window
from coordinator.compiler.graph import Node, Shape, Value, apply, constant, integers, reshape, transpose

# Unfolding nearly halves a filter gradient's time, if it copies long runs and its result isn't huge.
_FEWEST_CHANNELS_TO_UNFOLD = 8
_MOST_UNFOLDED_BYTES = 24 << 20


def _convolution(node: Node, upstream: Value, index: int) -> Value:
    source, filters = node.inputs[:2]
    window, groups = Window.of(node, filters.shape[2:]), node.get("group", 1)
    if index == 0:
        return window.spread(upstream, filters, groups)
    if index == 1:
        unfolded_bytes = 4 * upstream.size // filters.shape[0] * filters.size // filters.shape[0]
        if (
            groups == 1
            and source.shape[1] >= _FEWEST_CHANNELS_TO_UNFOLD
            and unfolded_bytes <= _MOST_UNFOLDED_BYTES
        ):
            return _filter_gradient_by_unfolding(source, upstream, window)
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


def _filter_gradient_by_unfolding(source: Value, upstream: Value, window: Window) -> Value:
    """One large product with every window as a row. With channels last, unfolding copies whole runs."""
    rows, channels, outputs = *source.shape[:2], upstream.shape[1]
    channels_last = transpose(source, [0, *range(2, source.rank), 1])
    padded = pad(channels_last, [*window.before.tolist(), 0], [*window.after.tolist(), 0])
    space = padded.shape[1:-1]
    corners = _offsets(upstream.shape[2:], window.strides, space)
    within = _offsets(tuple(window.kernel.tolist()), window.dilations, space)
    positions = reshape(corners, (corners.size, 1)) + reshape(within, (within.size,))
    windows = apply("Gather", reshape(padded, (rows, prod(space), channels)), positions, axis=1)
    gradient = apply(
        "Gemm",
        reshape(_swap_leading_axes(upstream), (outputs, rows * corners.size)),
        reshape(windows, (rows * corners.size, within.size * channels)),
    )
    gradient = reshape(gradient, (outputs, *within.shape, channels))
    return transpose(gradient, [0, source.rank - 1, *range(1, source.rank - 1)])


def _offsets(counts: Shape, steps: Sizes, space: Shape) -> Value:
    """The flat positions in `space` of a grid with these counts and steps."""
    grid = np.meshgrid(*(np.arange(n) * step for n, step in zip(counts, steps, strict=True)), indexing="ij")
    return constant(np.ravel_multi_index(grid, space), np.int32)


def _swap_leading_axes(value: Value) -> Value:
    return transpose(value, [1, 0, *range(2, value.rank)])


RULES = {"Conv": Rule(_convolution, {**WINDOW_ATTRIBUTES, "group": ANY}, inputs=3)}
