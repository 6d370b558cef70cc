"""The shape of a sum: named segments, each with its own codec, laid end to end by ring width."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.exact import Counts, FixedPoint, Reals, WideRange
from edge_agent.core.compression.rotated import Rotated
from edge_agent.core.compression.single import Float32, Qsgd, Sparse
from edge_agent.core.errors import BadMessage
from edge_agent.core.masking.ring import Integers, Ring, RunningSum, Vector, unpack_vector
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import tag_union

Codec = Counts | FixedPoint | WideRange | Rotated | Float32 | Sparse | Qsgd
tag_union(Codec)

Segments = Mapping[str, NDArray[Any]]
"""Flat arrays by name: what a device contributes, or the totals of what all did."""


@dataclass(frozen=True)
class Layout:
    codecs: dict[str, Codec]

    @cached_property
    def rings(self) -> list[Ring]:
        sizes: Counter[int] = Counter()
        for codec in self.codecs.values():
            for ring in codec.rings:
                sizes[ring.bits] += ring.size
        return [Ring(bits, size) for bits, size in sizes.items()]

    @property
    def packed_bytes(self) -> int:
        return sum(ring.packed_bytes for ring in self.rings)

    def check(self, segments: Segments) -> None:
        if any(
            name not in segments or segments[name].size != codec.size for name, codec in self.codecs.items()
        ):
            raise BadMessage("a layout that doesn't fit the work")

    def encode(self, segments: Segments, entropy: Entropy) -> Vector:
        vector = [ring.zeros() for ring in self.rings]
        # A hopeless scale overflows here. The exact norms tell the coordinator, which discards the sum.
        with np.errstate(over="ignore", invalid="ignore"):
            for name, places in self._divide(vector).items():
                for place, integers in zip(
                    places, self.codecs[name].encode(segments[name], entropy), strict=True
                ):
                    np.copyto(place, integers, casting="unsafe")
        return vector

    def split(self, total: Vector) -> dict[str, list[Integers]]:
        """Each segment's signed integer sums."""
        return self._divide([ring.centre(values) for ring, values in zip(self.rings, total, strict=True)])

    def _divide(self, vector: Vector) -> dict[str, list[Integers]]:
        rest = {ring.bits: values for ring, values in zip(self.rings, vector, strict=True)}
        views: dict[str, list[Integers]] = {name: [] for name in self.codecs}
        for name, codec in self.codecs.items():
            for ring in codec.rings:
                views[name].append(rest[ring.bits][: ring.size])
                rest[ring.bits] = rest[ring.bits][ring.size :]
        return views


@dataclass(frozen=True)
class Total:
    """An unmasked sum, ready to be decoded segment by segment."""

    layout: Layout
    integers: dict[str, list[Integers]]
    devices: int
    decoded: dict[str, Reals] = field(default_factory=dict)
    """The sums of segments that were decoded upload by upload."""

    def decode(self, name: str) -> NDArray[Any]:
        if name in self.decoded:
            return self.decoded[name]
        return self.layout.codecs[name].decode(self.integers[name], self.devices)


class PlainSum(RunningSum):
    """Adds uploads that have no masks, which may then use codecs that don't add up as integers."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.rings)
        self._layout = layout
        self._singles = {
            name: codec for name, codec in layout.codecs.items() if isinstance(codec, Float32 | Sparse | Qsgd)
        }
        self.decoded: dict[str, Reals] = {name: np.zeros(codec.size) for name, codec in self._singles.items()}

    def add(self, packed: Sequence[bytes]) -> None:
        if self._singles:
            integers = self._layout.split(unpack_vector(self._layout.rings, packed))
            with np.errstate(over="ignore", invalid="ignore"):
                singles = {name: codec.decode(integers[name], 1) for name, codec in self._singles.items()}
            if not all(np.isfinite(values).all() for values in singles.values()):
                raise BadMessage("an upload that isn't finite")
            for name, values in singles.items():
                self.decoded[name] += values
        super().add(packed)
