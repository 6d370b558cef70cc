"""The shape of a sum: named segments, each with its own codec, laid end to end by ring width."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_agent.core.compression.exact import FixedPoint, Reals, WideRange
from edge_agent.core.compression.rotated import Rotated
from edge_agent.core.errors import BadMessage
from edge_agent.core.masking.ring import Integers, Ring, Vector
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import tag_union

Codec = FixedPoint | WideRange | Rotated
tag_union(Codec)

Segments = Mapping[str, Reals]
"""Flat arrays by name: what a device contributes, or the totals of what all did."""


@dataclass(frozen=True)
class Layout:
    codecs: dict[str, Codec]

    @property
    def rings(self) -> list[Ring]:
        sizes: Counter[int] = Counter()
        for codec in self.codecs.values():
            sizes.update({ring.bits: ring.size for ring in codec.rings})
        return [Ring(bits, size) for bits, size in sizes.items()]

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

    def decode(self, name: str) -> Reals:
        return self.layout.codecs[name].decode(self.integers[name], self.devices)
