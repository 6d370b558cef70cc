"""Codecs that each device fits to its own update. They can only be decoded one by one, unmasked."""

from dataclasses import dataclass

import numpy as np

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.projections import largest
from edge_agent.core.compression.rotated import round_at_random
from edge_agent.core.errors import BadMessage
from edge_agent.core.masking.ring import Integers, Ring
from edge_agent.core.randomness import Entropy

BUCKET = 512


@dataclass(frozen=True)
class Float32:
    """Every value as it is."""

    size: int

    @property
    def rings(self) -> list[Ring]:
        return [Ring(32, self.size)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        return [values.astype(np.float32, copy=False).view(np.uint32)]

    def decode(self, upload: list[Integers], devices: int) -> Reals:
        return upload[0].view(np.float32)


@dataclass(frozen=True)
class Sparse:
    """The places and float32 values of the `count` largest."""

    size: int
    count: int

    @property
    def rings(self) -> list[Ring]:
        return [Ring(self.size.bit_length() + 1, self.count), Ring(32, self.count)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        places = largest(values, self.count)
        return [places, values[places].astype(np.float32).view(np.int32)]

    def decode(self, upload: list[Integers], devices: int) -> Reals:
        places, bits = upload
        if places.min() < 0 or places.max() >= self.size:
            raise BadMessage("a place outside the tensor")
        values = np.zeros(self.size, np.float32)
        values[places] = bits.view(np.float32)
        return values


@dataclass(frozen=True)
class Qsgd:
    """Alistarh et al. (2017): each bucket is scaled by its largest value, and rounded at random."""

    size: int
    bits: int

    @property
    def rings(self) -> list[Ring]:
        buckets = -(-self.size // BUCKET)
        return [Ring(self.bits, buckets * BUCKET), Ring(32, buckets)]

    def encode(self, values: Reals, entropy: Entropy) -> list[Integers]:
        levels = 2 ** (self.bits - 1) - 1
        buckets = np.pad(values.astype(np.float32), (0, -self.size % BUCKET)).reshape(-1, BUCKET)
        steps = np.maximum(np.abs(buckets).max(axis=1) / np.float32(levels), np.float32(1e-35))
        integers = round_at_random((buckets / steps[:, None]).ravel(), entropy)
        return [integers.clip(-levels, levels), steps.view(np.int32)]

    def decode(self, upload: list[Integers], devices: int) -> Reals:
        integers, steps = upload
        return (integers.reshape(-1, BUCKET) * steps.view(np.float32)[:, None]).ravel()[: self.size]
