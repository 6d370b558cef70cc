"""Gradients of operators that only move values about."""

import numpy as np

from coordinator.compiler.gradients.rule import ANY, Rule, pad, scatter_add, unbroadcast
from coordinator.compiler.graph import ABSENT, Node, Value, apply, integers, reshape, transpose


def _transpose(node: Node, upstream: Value, _: int) -> Value:
    order = node.get("perm", range(upstream.rank)[::-1])
    return transpose(upstream, np.argsort(order).tolist())


def _concat(node: Node, upstream: Value, index: int) -> Value:
    axis = node.get("axis")
    start = sum(value.shape[axis] for value in node.inputs[:index])
    stop = start + node.inputs[index].shape[axis]
    return apply("Slice", upstream, integers([start]), integers([stop]), integers([axis]))


def _put_back(upstream: Value, positions: Value, axis: int, length: int) -> Value:
    """Undoes the taking of `positions` along an axis that had `length` entries."""
    along = [positions.size if other == axis else 1 for other in range(upstream.rank)]
    shape = (*upstream.shape[:axis], length, *upstream.shape[axis + 1 :])
    return scatter_add(shape, reshape(positions, along), upstream, axis)


def _gather(node: Node, upstream: Value, _: int) -> Value:
    source, positions = node.inputs
    axis = node.get("axis", 0) % source.rank
    flat = reshape(upstream, (*source.shape[:axis], positions.size, *source.shape[axis + 1 :]))
    return _put_back(flat, positions, axis, source.shape[axis])


def _slice(node: Node, upstream: Value, _: int) -> Value:
    source, starts = node.inputs[0], node.inputs[1].integers()
    axes = range(len(starts)) if node.input(3) is ABSENT else node.input(3).integers()
    steps = [1] * len(starts) if node.input(4) is ABSENT else node.input(4).integers()
    for axis, start, step in zip(axes, starts, steps, strict=True):
        length, taken = source.shape[axis], upstream.shape[axis]
        first = min(max(start + length if start < 0 else start, 0), length - 1)
        if step != 1 or taken != length:
            positions = integers(range(first, first + taken * step, step))
            upstream = _put_back(upstream, positions, axis % source.rank, length)
    return upstream


def _pad(node: Node, upstream: Value, _: int) -> Value:
    axes = list(range(upstream.rank)) if node.input(3) is ABSENT else node.input(3).integers()
    amounts = np.zeros((2, upstream.rank), np.int64)
    amounts[:, axes] = np.reshape(node.inputs[1].integers(), (2, -1))
    return pad(upstream, *(-amounts).tolist())


RULES = {
    "Reshape": Rule(lambda node, upstream, _: reshape(upstream, node.inputs[0].shape), {"allowzero": ANY}),
    "Expand": Rule(lambda node, upstream, _: unbroadcast(upstream, node.inputs[0].shape)),
    "Transpose": Rule(_transpose, {"perm": ANY}),
    "Split": Rule(lambda node, upstream, _: upstream, {"axis": ANY, "num_outputs": ANY}),
    "Concat": Rule(_concat, {"axis": ANY}, inputs=None),
    "Gather": Rule(_gather, {"axis": ANY}),
    "Slice": Rule(_slice),
    "Pad": Rule(_pad, {"mode": ["constant"]}),
}
