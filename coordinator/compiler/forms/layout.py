"""The layout in which convolutional layers train: a row for each position, of every example's channels.

A layer is then a few large products, and every sum and broadcast runs along long stretches of memory. Going
out of this layout and in again cancels, so only the ends of a run of such layers pay for a transposition.
"""

from math import prod

from coordinator.compiler.graph import Shape, Value, expand, reshape, transpose


def by_position(value: Value) -> Value:
    """From (examples, channels, *space) to (positions, examples * channels)."""
    return transpose(reshape(value, (prod(value.shape[:2]), -1)), [1, 0])


def by_example(value: Value, shape: Shape) -> Value:
    """The way back."""
    return reshape(transpose(reshape(value, (-1, prod(shape[:2]))), [1, 0]), shape)


def for_each_example(value: Value, examples: int, channels: int) -> Value:
    """One row of the layout, from a value for each channel, or for each example and channel."""
    return reshape(expand(reshape(value, (-1, channels)), (examples, channels)), (1, -1))
