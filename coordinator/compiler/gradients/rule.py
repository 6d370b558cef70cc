"""What a gradient rule is, and the steps that several rules share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from coordinator.compiler.graph import (
    Node,
    Shape,
    Value,
    apply,
    constant,
    expand,
    integers,
    make_node,
    reshape,
    zeros,
)

# For each attribute that is handled: the values that are, or ANY. Every other attribute is refused.
Attributes = Mapping[str, Collection[object] | None]
ANY = None

OWN_GRADIENT = "_OwnGradient"
_FEW_VALUES = 4096


@dataclass(frozen=True)
class Rule:
    """`gradient(node, upstream, index)` is the gradient of input `index`, given that of the output.

    `inputs` is how many leading inputs it handles, or None for all.
    """

    gradient: Callable[[Node, Value, int], Value]
    attributes: Attributes = field(default_factory=dict)
    inputs: int | None = 1


def unhandled(given: Mapping[str, Any], handled: Attributes) -> dict[str, Any]:
    return {
        name: value
        for name, value in given.items()
        if not name.startswith("_")
        and (allowed := handled.get(name, ())) is not None
        and value not in allowed
    }


def with_gradient(
    result: Value, gradient: Callable[..., Value], sources: Sequence[Value], saved: Sequence[Value] = ()
) -> Value:
    """`result`, whose gradient goes straight to `sources`, as `gradient(upstream, index, *saved)`."""
    attributes = {"_gradient": gradient, "_sources": len(sources)}
    return make_node(OWN_GRADIENT, [result, *sources, *saved], attributes, [result]).output


def without_gradient(value: Value) -> Value:
    return with_gradient(value, _never, [])


def _never(upstream: Value, index: int) -> Value:
    raise AssertionError


def unbroadcast(gradient: Value, shape: Shape) -> Value:
    """Sums over the axes along which a value of `shape` was broadcast."""
    padded = (1,) * (gradient.rank - len(shape)) + shape
    axes = [axis for axis, size in enumerate(gradient.shape) if size != padded[axis]]
    if not axes:
        return reshape(gradient, shape)
    if prod(padded[: axes[-1]]) == 1 and gradient.size > _FEW_VALUES and prod(shape) > 1:
        return reshape(column_sums(reshape(gradient, (-1, prod(shape)))), shape)
    return reshape(
        apply("ReduceSum", gradient, integers(axes), keepdims=int(len(shape) == gradient.rank)), shape
    )


def column_sums(matrix: Value) -> Value:
    """One row. A product with ones is quicker than ReduceSum."""
    if matrix.shape[0] == 1:
        return matrix
    return apply("Gemm", constant(np.ones((1, matrix.shape[0]), np.float32)), matrix)


def scatter_add(shape: Shape, positions: Value, updates: Value, axis: int) -> Value:
    """Zeros of `shape`, with each update added at its position along `axis`."""
    positions = expand(positions, updates.shape)
    return apply("ScatterElements", zeros(shape), positions, updates, axis=axis, reduction="add")


def pad(value: Value, before: Sequence[int], after: Sequence[int]) -> Value:
    """Adds zeros around the trailing axes. A negative amount crops."""
    if not any(before) and not any(after):
        return value
    untouched = [0] * (value.rank - len(before))
    return apply("Pad", value, integers([*untouched, *before, *untouched, *after]))
