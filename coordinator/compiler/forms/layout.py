"""The two layouts in which convolutional layers train, each a matrix.

A layer is then a few large products, and every sum and broadcast runs along long stretches of memory. Going
out of a layout and in again cancels, so only the ends of a run of such layers pay for a transposition.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.gradients.rule import column_sums
from coordinator.compiler.graph import (
    FLOAT,
    Node,
    Shape,
    Value,
    apply,
    concat,
    constant,
    expand,
    integers,
    make_node,
    reshape,
    transpose,
    zeros,
)


@dataclass(frozen=True)
class Layout(ABC):
    """Outside a layout, a value is (examples, channels, *space). `shares` has a row for each example."""

    examples: int
    channels: int

    @classmethod
    def of(cls, value: Value) -> Self:
        return cls(*value.shape[:2])

    @abstractmethod
    def enter(self, value: Value) -> Value: ...

    @abstractmethod
    def leave(self, x: Value, shape: Shape) -> Value: ...

    @abstractmethod
    def stacked(self, x: Value) -> Value:
        """With the positions as the second of three axes."""

    @abstractmethod
    def spread(self, value: Value, positions: int) -> Value:
        """Lets a value for each channel, or for each example and channel, broadcast in the layout."""

    @abstractmethod
    def totals(self, x: Value, shares: Value | None = None) -> Value:
        """The sum of each channel."""

    @abstractmethod
    def affine(self, x: Value, gain: Value, offset: Value, shares: Value | None = None) -> Value:
        """`(x * gain + offset) * shares`, with a gain and an offset for each channel."""


class ByPosition(Layout):
    """A row for each position, of every example's channels. It suits many channels that all mix."""

    def enter(self, value: Value) -> Value:
        if isinstance(present := layout_of(value), ByChannel):
            return reshape(_turned(present.enter(value), self.channels), (-1, self.examples * self.channels))
        return _turned(value, self.examples * self.channels)

    def leave(self, x: Value, shape: Shape) -> Value:
        return reshape(_turned(x, prod(shape[2:])), shape)

    def stacked(self, x: Value) -> Value:
        return reshape(x, (1, -1, self.examples * self.channels))

    def spread(self, value: Value, positions: int = 1) -> Value:
        return reshape(expand(reshape(value, (-1, self.channels)), (self.examples, self.channels)), (1, -1))

    def totals(self, x: Value, shares: Value | None = None) -> Value:
        sums = reshape(column_sums(x), (self.examples, self.channels))
        return apply("Gemm", shares, sums, transA=1) if shares else column_sums(sums)

    def affine(self, x: Value, gain: Value, offset: Value, shares: Value | None = None) -> Value:
        if shares:
            gain, offset = (apply("Gemm", shares, reshape(value, (1, -1))) for value in (gain, offset))
        return x * self.spread(gain) + self.spread(offset)


class ByChannel(Layout):
    """A row for each channel, of every position's examples. It suits few channels, or ones kept apart."""

    def enter(self, value: Value) -> Value:
        if isinstance(present := layout_of(value), ByPosition):
            return _turned(present.enter(value), value.size // self.channels)
        return reshape(_turned(value, self.examples), (self.channels, -1))

    def leave(self, x: Value, shape: Shape) -> Value:
        return reshape(_turned(x, prod(shape[1:])), shape)

    def stacked(self, x: Value) -> Value:
        return reshape(x, (self.channels, -1, self.examples))

    def spread(self, value: Value, positions: int) -> Value:
        if value.size == self.channels:
            return reshape(value, (-1, 1))
        planes = self.stacked(_turned(value, self.examples))
        return reshape(expand(planes, (self.channels, positions, self.examples)), (self.channels, -1))

    def totals(self, x: Value, shares: Value | None = None) -> Value:
        if shares:
            return apply("Gemm", self._along(x, shares), x, transB=1)
        return apply("ReduceSum", x, integers([1]), keepdims=0)

    def affine(self, x: Value, gain: Value, offset: Value, shares: Value | None = None) -> Value:
        """BatchNormalization is the one operator that multiplies and adds in a single pass."""
        terms = [reshape(value, (-1,)) for value in (gain, offset)]
        terms += [constant(np.full(self.channels, statistic), FLOAT) for statistic in (0, 1)]
        y = reshape(apply("BatchNormalization", reshape(x, (1, *x.shape)), *terms, epsilon=0.0), x.shape)
        return y * self._along(x, shares) if shares else y

    def _along(self, x: Value, shares: Value) -> Value:
        return reshape(expand(reshape(shares, (1, -1)), self.stacked(x).shape[1:]), (1, -1))


def layout_of(value: Value) -> Layout | None:
    """The layout that the value has just come out of, so that going back in is free."""
    reshaped = value.made_by("Reshape")
    if not (moved := reshaped.inputs[0].made_by("Transpose") if reshaped and value.rank > 2 else None):
        return None
    for kind, axes in ((ByPosition, 2), (ByChannel, 1)):
        if moved.output.shape == (prod(value.shape[:axes]), prod(value.shape[axes:])):
            return kind.of(value)
    return None


def take_positions(x: Value, table: NDArray[Any]) -> Value:
    """Gathers along the second of three axes, where the position one past the last stands for padding."""
    outer, positions, inner = x.shape
    if np.array_equal(table.ravel(), np.arange(positions)):
        return x
    if (table == positions).any():
        x = concat([x, zeros((outer, 1, inner))], 1)
    return apply("Gather", x, constant(table.ravel(), np.int32), axis=1)


def in_layout(node: Node, lower: Callable[[Node], Value] = attrgetter("output")) -> Value | None:
    """The same elementwise operation in a layout, if one of its inputs is there already."""
    shape = node.output.shape
    if not (layout := next(filter(None, (layout_of(v) for v in node.inputs if v.shape == shape)), None)):
        return None

    def moved(value: Value) -> Value:
        padded = (1,) * (len(shape) - value.rank) + value.shape
        if value.size == 1:
            return reshape(value, ())
        if prod(padded[2:]) == 1:
            return layout.spread(expand(reshape(value, padded[:2]), (padded[0], shape[1])), prod(shape[2:]))
        return layout.enter(expand(value, shape))

    inner = make_node(node.operator, [moved(value) for value in node.inputs], node.attributes)
    return layout.leave(lower(inner), shape)


def _turned(value: Value, rows: int) -> Value:
    return transpose(reshape(value, (rows, -1)), [1, 0])
