"""Chooses each tensor's codec, scale and ring from released sums alone, and rejects a sum that didn't fit.

A round is measured or predicted. A measured round starts with a small exact sum of squared norms, which
bounds the total whoever drops out. Once totals have been steady, the last one stands in for that sum.
"""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.core.compression.exact import FixedPoint, Reals
from edge_agent.core.compression.hadamard import BLOCK, padded_size
from edge_agent.core.compression.layout import Codec, Total
from edge_agent.core.compression.rotated import MAX_BITS, Rotated
from edge_agent.core.errors import BadSum
from edge_agent.core.randomness import SEED_BYTES, Entropy
from edge_agent.core.segments import update_of

SMALL_MODEL = 4096
"""A model with no more values than this is sent exactly, as is any tensor below one block."""
NARROWEST_RING = 8
MEASURED_DEVIATIONS, PREDICTED_DEVIATIONS = 6, 9
"""How many standard deviations of the total fit each half of the ring."""
ROUNDING_NOISE = 0.25
"""The ring widens until rounding noise should be below this share of the total."""
STEADY_RATIO = 1.6

_EXACT_STEPS = 2.0**42  # Leaves a factor of a million either way before overflow or float32's precision.
_TINY = 1e-25


def _rounding_noise(devices: int) -> float:
    return math.sqrt(devices / 6)


@dataclass
class _Tensor:
    """What the last total showed. `norm` and `bound` are per device, so they carry over to another cohort."""

    size: int
    rotated: bool
    norm: float = 0.0
    bound: float = 1.0
    agreement: float | None = None
    """The total's norm over its bound: 1 if all devices sent the same."""
    unevenness: float = 1.0


class Scales:
    def __init__(self, shapes: dict[str, tuple[int, ...]], *, compress: bool, entropy: Entropy) -> None:
        sizes = {update_of(name): math.prod(shape) for name, shape in shapes.items()}
        compress = compress and sum(sizes.values()) > SMALL_MODEL
        self._tensors = {name: _Tensor(size, compress and size >= BLOCK) for name, size in sizes.items()}
        self._entropy = entropy
        self._steady_rounds, self._patience = 0, 2

    @property
    def predictable(self) -> bool:
        return self._steady_rounds >= self._patience

    def bounds(self, examples: float, squared_norms: Reals) -> dict[str, float]:
        """By Cauchy and Schwarz, no subset of the weighted updates sums to a larger norm."""
        if examples < 1 or squared_norms.min() < 0:
            raise BadSum("the sum holds rubbish")
        return dict(zip(self._tensors, np.sqrt(examples * squared_norms).tolist(), strict=True))

    def codecs(self, devices: int, bounds: dict[str, float] | None) -> dict[str, Codec]:
        """Without `bounds`, they are predicted."""
        return {
            name: self._codec(tensor, devices, bounds[name] if bounds else None)
            for name, tensor in self._tensors.items()
        }

    def decode(self, total: Total, bounds: dict[str, float]) -> list[Reals]:
        """The summed updates, in the model's order. Raises BadSum if any is wrong."""
        sums = {name: _checked(total, name, bounds[name]) for name in self._tensors}
        steady = [self._learn(name, total, norm, bounds[name]) for name, (_, norm) in sums.items()]
        self._steady_rounds = self._steady_rounds + 1 if all(steady) else 0
        return [values for values, _ in sums.values()]

    def back_off(self) -> None:
        """After a discarded sum: measure, allow for all of a tensor's energy in one block, and trust less."""
        self._steady_rounds, self._patience = 0, 4 * self._patience
        for tensor in self._tensors.values():
            tensor.agreement, tensor.unevenness = None, math.sqrt(padded_size(tensor.size) / BLOCK)

    def _codec(self, tensor: _Tensor, devices: int, bound: float | None) -> Codec:
        if not tensor.rotated:
            return FixedPoint(tensor.size, _EXACT_STEPS / (bound or devices * tensor.bound))
        if bound is None:
            expected = devices * (tensor.norm or tensor.bound)
            reach = PREDICTED_DEVIATIONS * expected
        else:
            unrelated = 1 / math.sqrt(devices)
            expected = max(tensor.agreement or 0, unrelated) * max(bound, _TINY)
            reach = MEASURED_DEVIATIONS * max(bound, _TINY)
        reach *= tensor.unevenness
        steps = 2 * reach / expected * _rounding_noise(devices) / ROUNDING_NOISE
        bits = min(max(math.ceil(math.log2(steps)), NARROWEST_RING), MAX_BITS)
        scale = 2 ** (bits - 1) * math.sqrt(padded_size(tensor.size)) / max(reach, _TINY)
        return Rotated(tensor.size, scale, bits, self._entropy(SEED_BYTES))

    def _learn(self, name: str, total: Total, norm: float, bound: float) -> bool:
        """Returns whether the tensor's total is close to its last."""
        tensor, codec = self._tensors[name], total.layout.codecs[name]
        before, tensor.norm = tensor.norm, norm / total.devices
        if bound:
            tensor.bound, tensor.agreement = bound / total.devices, min(norm / bound, 1)
        if not isinstance(codec, Rotated):
            return True
        tensor.unevenness = codec.unevenness(total.integers[name][0])
        return before / STEADY_RATIO <= tensor.norm <= before * STEADY_RATIO


def _checked(total: Total, name: str, bound: float) -> tuple[Reals, float]:
    """A tensor's total and its norm."""
    codec = total.layout.codecs[name]
    assert isinstance(codec, FixedPoint | Rotated)
    reach = bound * codec.scale
    noise = _rounding_noise(total.devices) * math.sqrt(sum(ring.size for ring in codec.rings))
    coarsest, finest = (2 * noise, 2.0**35) if isinstance(codec, Rotated) else (2.0**22, 2.0**62)
    if reach > finest or (bound > _TINY and reach < coarsest):
        raise BadSum("the updates were far from the size predicted")
    values = total.decode(name)
    norm = math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
    if norm * codec.scale > 1.5 * reach + 4 * noise:
        raise BadSum("the sum holds rubbish")
    return values, norm
