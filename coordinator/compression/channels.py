"""A channel carries some tensors' updates as one segment: what part of them travels, and in which codec."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from coordinator.compression.fractions import Fraction
from coordinator.compression.scales import Gauge
from coordinator.compression.settings import CompressionSettings
from edge_agent.core.compression.hadamard import BLOCK, Floats, padded_size
from edge_agent.core.compression.layout import Codec
from edge_agent.core.compression.projections import LowRank, Projection, Subsample, TopK, Whole
from edge_agent.core.compression.single import Float32, Qsgd, Sparse
from edge_agent.core.plan import Plan
from edge_agent.core.randomness import SEED_BYTES, Entropy, random_signs

SMALL_MODEL = 4096
"""By default a model with no more values than this travels exactly, as does any tensor below one block."""

_FLOAT32_BITS, _SPARE_BITS = 24, 10


class Channel:
    """This one sends everything, rotated into a narrow ring."""

    predicts = True
    """Whether its scale is tight enough to need steady totals."""

    def __init__(self, tensors: Sequence[int], size: int, bits: int | None = None) -> None:
        self.tensors, self.size, self.bits = tuple(tensors), size, bits
        self.gauge = Gauge()

    def projection(self, entropy: Entropy) -> Projection:
        return Whole(self.tensors)

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        # Where most values are left out, rounding noise is lost in that of the sampling.
        noise_share = 0.25 if 2 * length > self.size else 0.4
        return self.gauge.rotated(
            length, devices, bound, entropy(SEED_BYTES), bits=self.bits, noise_share=noise_share
        )

    def lift(self, projection: Projection, values: Floats) -> Floats:
        return projection.lift(values, self.size)


class Exact(Channel):
    predicts = False

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        bits = self.bits or 64
        return self.gauge.exact(length, devices, bound, bits=bits, spare=bits / 3)


class Precise(Exact):
    """The fewest whole bytes, from six, in which all devices' rounding stays below that of a float32."""

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        # A value is sqrt(length) times below the bound. Devices that disagree also shrink the total.
        needed = _FLOAT32_BITS + _SPARE_BITS + math.log2(math.sqrt(length) * devices)
        bits = min(max(8 * math.ceil(needed / 8), 48), 64)
        return self.gauge.exact(length, devices, bound, bits=bits, spare=_SPARE_BITS)


class Sampled(Channel):
    def __init__(self, sizes: Mapping[int, int], bits: int | None, fraction: float) -> None:
        super().__init__(list(sizes), sum(sizes.values()), bits)
        self.fraction, self._sizes = fraction, tuple(sizes.values())

    @property
    def count(self) -> int:
        """A whole number of blocks, since padding would travel anyway."""
        blocks = max(round(self.fraction * padded_size(self.size) / BLOCK), 1)
        return min(blocks * BLOCK, self.size)

    def projection(self, entropy: Entropy) -> Projection:
        if self.count == self.size:
            return Whole(self.tensors)
        return Subsample(self.tensors, self._sizes, _share_out(self.count, self._sizes), entropy(SEED_BYTES))


def _share_out(count: int, sizes: Sequence[int]) -> tuple[int, ...]:
    """By the square root of size. A small tensor's values each matter more, and overshoot first."""
    counts, weight = [0] * len(sizes), sum(map(math.sqrt, sizes))
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        counts[index] = min(max(round(count * math.sqrt(sizes[index]) / weight), 1), sizes[index])
        count, weight = count - counts[index], weight - math.sqrt(sizes[index])
    return tuple(counts)


class Automatic(Sampled):
    def __init__(self, tensor: int, shape: tuple[int, ...]) -> None:
        super().__init__({tensor: math.prod(shape)}, None, 1.0)
        self.safe = Fraction(shape)

    def lift(self, projection: Projection, values: Floats) -> Floats:
        """If a byte budget has forced the fraction below what is safe, the step is shortened to match."""
        update, sent = projection.lift(values, self.size), values.size / self.size
        damping = min(sent / self.safe.value**2, 1) if self.fraction < self.safe.value else 1
        update = self.safe.take(update, projection, sent)
        self.fraction = self.safe.value
        return update * np.float32(damping) if damping < 1 else update


class SharedBasis(Channel):
    """Each round is also a step of power iteration, so the bases follow the updates' leading directions."""

    def __init__(
        self, tensor: int, shape: tuple[int, ...], bits: int | None, rank: int, entropy: Entropy
    ) -> None:
        super().__init__([tensor], math.prod(shape), bits)
        self._rank = rank
        stirred = [
            random_signs(entropy, side * rank).reshape(side, rank)
            for side in (shape[0], self.size // shape[0])
        ]
        self._bases = [np.linalg.qr(signs.astype(np.float32))[0] for signs in stirred]

    def projection(self, entropy: Entropy) -> Projection:
        return LowRank(self.tensors, self._rank, *(basis.astype("<f2").tobytes() for basis in self._bases))

    def lift(self, projection: Projection, values: Floats) -> Floats:
        assert isinstance(projection, LowRank)
        if values.any():
            self._bases = [np.linalg.qr(view)[0] for view in projection.views(values)]
        return projection.lift(values, self.size)


class Largest(Channel):
    predicts = False

    def __init__(self, tensors: Sequence[int], size: int, fraction: float) -> None:
        super().__init__(tensors, size)
        self._count = max(round(fraction * size), 1)

    def projection(self, entropy: Entropy) -> Projection:
        return TopK(self.tensors, self._count)

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        return Sparse(length, self._count)


class OwnScale(Channel):
    predicts = False

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        return Qsgd(length, self.bits or 4)


class Unchanged(Channel):
    predicts = False

    def codec(self, length: int, devices: int, bound: float | None, entropy: Entropy) -> Codec:
        return Float32(length)


def channels_for(
    plan: Plan, settings: CompressionSettings, entropy: Entropy, *, samples: bool, masked: bool = True
) -> list[Channel]:
    """Unless it `samples`, the default sends every value."""
    shapes = dict(enumerate(plan.shapes.values()))
    sizes = {index: math.prod(shape) for index, shape in shapes.items()}
    small_model = (
        settings.name == "auto" and sum(sizes.values()) <= SMALL_MODEL and not settings.bytes_per_round
    )
    # A statistic that is a little off, such as a variance below zero, breaks a model.
    exact = [
        index
        for index, name in enumerate(plan.shapes)
        if name in plan.statistics or settings.name == "none" or small_model
    ]
    rest = [index for index in sizes if index not in exact]
    narrow = {index for index in exact if settings.name == "none" and sizes[index] > SMALL_MODEL}
    channels: list[Channel] = [
        (Unchanged if not masked else Precise if index in narrow else Exact)([index], sizes[index])
        for index in exact
    ]
    if not rest:
        return channels
    total, bits, rank = sum(sizes[index] for index in rest), settings.bits, settings.rank or 8
    match settings.name:
        case "subsample":
            return [*channels, Sampled({index: sizes[index] for index in rest}, bits, settings.fraction or 1)]
        case "top_k":
            return [*channels, Largest(rest, total, settings.fraction or 1)]
        case "qsgd":
            return [*channels, OwnScale(rest, total, bits)]
    if small := [index for index in rest if sizes[index] < BLOCK]:
        channels.append(Exact(small, sum(sizes[index] for index in small), bits=32))
    for index in [index for index in rest if index not in small]:
        sides = shapes[index][0] + sizes[index] // shapes[index][0]
        if settings.name == "auto" and samples:
            channels.append(Automatic(index, shapes[index]))
        elif settings.name == "low_rank" and padded_size(rank * sides) < sizes[index]:
            channels.append(SharedBasis(index, shapes[index], bits, rank, entropy))
        else:
            channels.append(
                Channel([index], sizes[index], bits or (8 if settings.name == "quantize" else None))
            )
    return channels
