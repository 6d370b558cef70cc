"""Gradients of operators that only move values about."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.gradients.rule import ANY, Rule, pad, scatter_add, unbroadcast
from coordinator.compiler.graph import (
    ABSENT,
    Node,
    Value,
    apply,
    cast,
    concat,
    constant,
    indicator,
    integers,
    part,
    permutation,
    reshape,
    transpose,
    zeros,
)

# Up to this many rows, a product with one-hot rows is quicker than scattering.
_SMALL_TABLE = 256
_MOST_WASTE = 8


def _transpose(node: Node, upstream: Value, _: int) -> Value:
    return transpose(upstream, np.argsort(permutation(node)).tolist())


def _concat(node: Node, upstream: Value, index: int) -> Value:
    axis = node.get("axis")
    start = sum(value.shape[axis] for value in node.inputs[:index])
    stop = start + node.inputs[index].shape[axis]
    return part(upstream, axis, start, stop)


def _put_back(upstream: Value, positions: Value, axis: int, length: int) -> Value:
    """Undoes the taking of `positions` along an axis that had `length` entries."""
    before, after = upstream.shape[:axis], upstream.shape[axis + 1 :]
    if positions.constant is not None:
        taken = positions.constant.ravel() % length
        if taken.size and (np.diff(taken) == 1).all():
            rest, first = [0] * len(after), int(taken[0])
            return pad(upstream, [first, *rest], [length - first - taken.size, *rest])
        if taken.size and (gathered := _gather_back(upstream, taken, axis, length)):
            return gathered
    elif axis == 0 and length <= _SMALL_TABLE:
        rows = apply("Mod", reshape(cast(positions, np.int64), (1, -1)), constant(length, np.int64))
        picked = indicator("Equal", reshape(integers(range(length)), (-1, 1)), rows)
        return reshape(apply("Gemm", picked, reshape(upstream, (positions.size, -1))), (length, *after))
    along = [positions.size if other == axis else 1 for other in range(upstream.rank)]
    return scatter_add((*before, length, *after), reshape(positions, along), upstream, axis)


def _gather_back(upstream: Value, taken: NDArray[Any], axis: int, length: int) -> Value | None:
    """Each entry gathers the gradients of its copies, which is much quicker than scattering them.

    The last entry, which for a window is the padding, may have far more copies, and adds them up apart.
    """
    counts = np.bincount(taken, minlength=length)
    depth = max(int(counts[:-1].max(initial=0)), 1)
    if depth * length > _MOST_WASTE * taken.size:
        return None
    order = np.argsort(taken, kind="stable")
    ranks = np.arange(taken.size) - (np.cumsum(counts) - counts)[taken[order]]
    flat = reshape(upstream, (prod(upstream.shape[:axis]), taken.size, -1))
    apart = int(counts[-1]) if counts[-1] > depth else 0
    usual, table = order[: taken.size - apart], np.full((depth, length - bool(apart)), taken.size, np.int32)
    table[ranks[: usual.size], taken[usual]] = usual
    parts = [_sum_of_copies(flat, each) for each in (table, order[usual.size :, None]) if each.size]
    return reshape(concat(parts, 1), (*upstream.shape[:axis], length, *upstream.shape[axis + 1 :]))


def _sum_of_copies(flat: Value, table: NDArray[Any]) -> Value:
    outer, count, inner = flat.shape
    if (table == count).any():
        flat = concat([flat, zeros((outer, 1, inner))], 1)
    copies = reshape(apply("Gather", flat, constant(table), axis=1), (outer, len(table), -1))
    return reshape(unbroadcast(copies, (outer, 1, copies.shape[2])), (outer, table.shape[1], inner))


def _gather(node: Node, upstream: Value, _: int) -> Value:
    source, positions = node.inputs
    axis = node.get("axis", 0) % source.rank
    flat = reshape(upstream, (*source.shape[:axis], positions.size, *source.shape[axis + 1 :]))
    return _put_back(flat, positions, axis, source.shape[axis])


def _gather_elements(node: Node, upstream: Value, _: int) -> Value:
    return scatter_add(node.inputs[0].shape, node.inputs[1], upstream, node.get("axis", 0))


def _top_k(node: Node, upstream: Value, _: int) -> Value:
    return scatter_add(node.inputs[0].shape, node.outputs[1], upstream, node.get("axis", -1))


def _scatter(node: Node, upstream: Value, index: int) -> Value:
    """Without a reduction, ONNX allows no position twice."""
    _, positions, updates = node.inputs
    along = {"axis": node.get("axis", 0)} if node.operator == "ScatterElements" else {}
    if index == 2:
        return apply(node.operator.replace("Scatter", "Gather"), upstream, positions, **along)
    if node.get("reduction") == "add":
        return upstream
    return apply(node.operator, upstream, positions, zeros(updates.shape), **along)


def _triangle(node: Node, upstream: Value, _: int) -> Value:
    return apply("Trilu", upstream, *node.inputs[1:], **node.attributes)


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
    "GatherElements": Rule(_gather_elements, {"axis": ANY}),
    "ScatterElements": Rule(_scatter, {"axis": ANY, "reduction": ["none", "add"]}, inputs=3),
    "ScatterND": Rule(_scatter, {"reduction": ["none", "add"]}, inputs=3),
    "TopK": Rule(_top_k, {"axis": ANY, "largest": ANY, "sorted": ANY}),
    "Trilu": Rule(_triangle, {"upper": ANY}),
    "Slice": Rule(_slice),
    "Pad": Rule(_pad, {"mode": ["constant"]}),
}
