"""The scale and ring of each segment, and the check that its sum fitted them.

A round is measured or predicted. A measured round starts with a small exact sum of squared norms, which
bounds the total whoever drops out. Once totals have been steady, the last few stand in for that sum.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from edge_agent.core.compression.exact import FixedPoint, Reals
from edge_agent.core.compression.hadamard import BLOCK, padded_size
from edge_agent.core.compression.layout import Total
from edge_agent.core.compression.rotated import MAX_BITS, Rotated
from edge_agent.core.errors import BadSum
from edge_agent.core.privacy.clipping import norm

NARROWEST_RING = 8
MEASURED_DEVIATIONS, PREDICTED_DEVIATIONS = 6, 8
"""How many standard deviations of the total fit each half of the ring."""
STEADY_RATIO = 4.0
"""Totals are steady while the last three lie within this factor."""

_TINY = 1e-25


def rounding_noise(devices: int) -> float:
    return math.sqrt(devices / 6)


def narrowest_ring(devices: int) -> int:
    """Below this, rounding noise alone could wrap the sum."""
    return math.ceil(math.log2(12 * math.sqrt(devices)))


@dataclass
class Gauge:
    """What a segment's last totals showed. Sizes are per value and device, to suit any cohort."""

    levels: deque[float] = field(default_factory=lambda: deque(maxlen=3))
    bound: float = 1.0
    agreement: float = 0.0
    """The total's norm over its bound: 1 if all devices sent the same."""
    unevenness: float = 1.0
    wary: bool = False

    @property
    def steady(self) -> bool:
        return len(self.levels) >= 2 and max(self.levels) <= STEADY_RATIO * min(self.levels)

    def exact(self, size: int, devices: int, bound: float | None, *, bits: int, spare: float) -> FixedPoint:
        """`spare` bits are room for the total to outgrow `bound`. Without `bound`, it is predicted."""
        return FixedPoint(size, 2 ** (bits - spare) / (bound or self.bound * devices * math.sqrt(size)), bits)

    def rotated(
        self,
        size: int,
        devices: int,
        bound: float | None,
        seed: bytes,
        *,
        bits: int | None,
        noise_share: float,
    ) -> Rotated:
        """Without `bits`, the ring widens until rounding noise should be below `noise_share` of the total."""
        if bound is None:
            expected, highest = (
                devices * math.sqrt(size) * (level or self.bound)
                for level in (self.levels[-1], max(self.levels))
            )
            reach = PREDICTED_DEVIATIONS * highest
        else:
            expected = max(self.agreement, 1 / math.sqrt(devices)) * max(bound, _TINY)
            reach = MEASURED_DEVIATIONS * max(bound, _TINY)
        reach *= math.sqrt(padded_size(size) / BLOCK) if self.wary else self.unevenness
        steps = 2 * reach / expected * rounding_noise(devices) / noise_share
        bits = bits or min(
            max(math.ceil(math.log2(steps)), NARROWEST_RING, narrowest_ring(devices)), MAX_BITS
        )
        room = math.sqrt(4 ** (bits - 1) - (MEASURED_DEVIATIONS * rounding_noise(devices)) ** 2)
        return Rotated(size, room * math.sqrt(padded_size(size)) / max(reach, _TINY), bits, seed)

    def read(self, total: Total, name: str, bound: float, *, predicted: bool) -> Reals:
        """The segment's total. Raises BadSum if it can't be right."""
        codec = total.layout.codecs[name]
        if not isinstance(codec, FixedPoint | Rotated):
            return total.decode(name)
        reach, noise = bound * codec.scale, rounding_noise(total.devices) * math.sqrt(codec.rings[0].size)
        if isinstance(codec, Rotated):
            shrunk = predicted and 3 * bound < max(self.levels) * total.devices * math.sqrt(codec.size)
            too_coarse, too_fine = (
                (shrunk or (predicted and not max(self.levels))) and reach < 2 * noise,
                reach > 2.0**35,
            )
        else:
            too_coarse, too_fine = reach < 2 ** (codec.bits / 3), reach > 2.0 ** (codec.bits - 2)
        if too_fine or (too_coarse and bound > _TINY):
            raise BadSum("the updates were far from the size predicted")
        values = total.decode(name)
        if norm(values) * codec.scale > 1.5 * reach + 4 * noise:
            raise BadSum("the sum holds rubbish")
        return values

    def learn(self, total: Total, name: str, values: Reals, bound: float) -> None:
        codec, length, per_value = (
            total.layout.codecs[name],
            norm(values),
            total.devices * math.sqrt(values.size),
        )
        self.levels.append(length / per_value)
        self.wary = False
        if bound:
            self.bound, self.agreement = bound / per_value, min(length / bound, 1)
        if isinstance(codec, Rotated):
            self.unevenness = codec.unevenness(total.integers[name][0])

    def back_off(self) -> None:
        """After a discarded sum, allow for all of the segment's energy in one block."""
        self.wary, self.agreement = True, 0.0
