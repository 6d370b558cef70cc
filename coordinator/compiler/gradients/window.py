"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.gradients.rule import ANY, Attributes, pad
from coordinator.compiler.graph import Node, Shape, Value, apply

Sizes = NDArray[np.int64]

WINDOW_ATTRIBUTES: Attributes = dict.fromkeys(
    ("auto_pad", "dilations", "kernel_shape", "pads", "strides"), ANY
)


@dataclass(frozen=True)
class Window:
    """One entry for each spatial axis.

    `after` is the padding that the last window really covers: negative if strides leave input unread.
    """

    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    before: Sizes
    after: Sizes

    @classmethod
    def of(cls, node: Node, kernel: Shape) -> "Window":
        count = len(kernel)
        strides, dilations = (np.array(node.get(name, [1] * count)) for name in ("strides", "dilations"))
        covered = (np.array(node.output.shape[2:]) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
        excess = covered - node.inputs[0].shape[2:]
        before = {
            "NOTSET": np.array(node.get("pads", [0] * count)[:count]),
            "VALID": np.zeros_like(excess),
            "SAME_UPPER": np.maximum(excess, 0) // 2,
            "SAME_LOWER": (np.maximum(excess, 0) + 1) // 2,
        }[node.get("auto_pad", "NOTSET")]
        return cls(np.array(kernel), strides, dilations, before, excess - before)

    @property
    def pads(self) -> list[int]:
        return [*self.before.tolist(), *np.maximum(self.after, 0).tolist()]

    @property
    def unread(self) -> Sizes:
        return np.maximum(-self.after, 0)

    @property
    def tiles(self) -> bool:
        """Whether the windows lie edge to edge, with no padding."""
        return bool((self.kernel == self.strides).all() and (self.dilations == 1).all()) and not any(
            self.pads
        )

    def reads(self, axis: int, outputs: int) -> Sizes:
        """Where each tap of each window falls along an axis, which may be in the padding."""
        starts = np.arange(outputs) * self.strides[axis] - self.before[axis]
        return np.asarray(np.arange(self.kernel[axis])[:, None] * self.dilations[axis] + starts)

    def table(self, node: Node) -> Sizes:
        """The flat position that each tap of each window reads."""
        reads = [self.reads(axis, outputs) for axis, outputs in enumerate(node.output.shape[2:])]
        return flat_positions(reads, node.inputs[0].shape[2:])

    def crop(self, source: Value) -> Value:
        """Drops the input that no window reads."""
        return pad(source, [0] * len(self.kernel), (-self.unread).tolist())

    def spread(self, upstream: Value, filters: Value, groups: int) -> Value:
        """Sends each output's gradient back over its window, weighted by `filters`."""
        spread = apply(
            "ConvTranspose",
            upstream,
            filters,
            group=groups,
            strides=self.strides.tolist(),
            dilations=self.dilations.tolist(),
            pads=self.pads,
        )
        return pad(spread, [0] * len(self.kernel), self.unread.tolist())


def flat_positions(reads: Sequence[Sizes], lengths: Sequence[int]) -> Sizes:
    """Joins a table of positions along each axis into one. Padding is one past the last position."""
    flat, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for read, length in zip(reads, lengths, strict=True):
        flat = np.kron(flat * length, np.ones_like(read)) + np.tile(read, flat.shape)
        inside = np.kron(inside, (read >= 0) & (read < length))
    return np.where(inside, flat, prod(lengths))
