"""The layout in which convolutional layers train: a row for each position, of every example's channels.

A layer is then a few large products, and every sum and broadcast runs along long stretches of memory. Going
out of this layout and in again cancels, so only the ends of a run of such layers pay for a transposition.
"""

from math import prod

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.graph import (
    Node,
    Shape,
    Value,
    apply,
    concat,
    constant,
    expand,
    make_node,
    reshape,
    transpose,
    zeros,
)


def by_position(value: Value) -> Value:
    """From (examples, channels, *space) to (positions, examples * channels)."""
    return transpose(reshape(value, (prod(value.shape[:2]), -1)), [1, 0])


def by_example(value: Value, shape: Shape) -> Value:
    """The way back."""
    return reshape(transpose(reshape(value, (-1, prod(shape[:2]))), [1, 0]), shape)


def for_each_example(value: Value, examples: int, channels: int) -> Value:
    """One row of the layout, from a value for each channel, or for each example and channel."""
    return reshape(expand(reshape(value, (-1, channels)), (examples, channels)), (1, -1))


def is_by_position(value: Value) -> bool:
    """Whether the value has just come out of the layout, so that going back in is free."""
    reshaped = value.made_by("Reshape")
    moved = reshaped.inputs[0].made_by("Transpose") if reshaped and value.rank > 2 else None
    return moved is not None and moved.output.shape == (prod(value.shape[:2]), prod(value.shape[2:]))


def windows_of(value: Value, table: NDArray[np.int32], axis: int) -> Value:
    """Gathers positions, of which the one past the last stands for padding."""
    if (table == value.shape[axis]).any():
        value = concat([value, zeros((*value.shape[:axis], 1, *value.shape[axis + 1 :]))], axis)
    return apply("Gather", value, constant(table), axis=axis)


def stay_by_position(node: Node) -> Node | None:
    """The same elementwise operation in the layout, if one of its inputs is there already."""
    shape = node.output.shape
    if not any(value.shape == shape and is_by_position(value) for value in node.inputs):
        return None

    def moved(value: Value) -> Value:
        padded = (1,) * (len(shape) - value.rank) + value.shape
        if value.size == 1:
            return reshape(value, ())
        if prod(padded[2:]) == 1:
            return reshape(expand(reshape(value, padded[:2]), shape[:2]), (1, -1))
        return by_position(expand(value, shape))

    return make_node(node.operator, [moved(value) for value in node.inputs], node.attributes)
