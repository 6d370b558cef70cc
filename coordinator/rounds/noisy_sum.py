"""One sum of integers, with whatever noise its terms promise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums
from edge_agent.core.compression.exact import Counts
from edge_agent.core.compression.layout import Layout
from edge_agent.core.errors import BadSum
from edge_agent.core.masking.graph import Assumptions
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.randomness import Entropy

NOISE_DEVIATIONS = 7


@dataclass(frozen=True)
class NoisyTotal:
    counts: dict[str, NDArray[np.int64]]
    deviations: dict[str, float]
    """Of the noise in each segment."""
    devices: int

    def mean_shares(self, name: str) -> list[float]:
        return learning.mean_shares(self.counts[name], self.devices, self.deviations[name])


def total_deviation(
    noise: Noise | None, measure: Measure, assumed: Assumptions, *, cohort: int, survivors: int
) -> float:
    if not noise:
        return 0.0
    if noise.central:
        return noise.deviation(measure, adders=1)
    return noise.deviation(measure, adders=assumed.honest_survivors(cohort)) * math.sqrt(survivors)


def counts_layout(
    measures: Mapping[str, Measure],
    noise: Noise | None,
    assumed: Assumptions,
    devices: int,
    signal: Mapping[str, float],
) -> Layout:
    """`signal` bounds the segments whose measure doesn't. Any that is left gets 64 bits."""

    def bits(name: str, measure: Measure) -> int:
        reach = signal.get(name, math.inf if measure.largest is None else measure.largest * devices)
        # A cohort that starts over with fewer devices adds more noise: at worst as three or four would.
        widest = max(
            total_deviation(noise, measure, assumed, cohort=size, survivors=size)
            for size in (3, min(4, devices), devices)
        )
        reach += NOISE_DEVIATIONS * widest
        return 64 if reach >= 2**62 else math.ceil(math.log2(2 * reach + 2))

    return Layout({name: Counts(measure.size, bits(name, measure)) for name, measure in measures.items()})


def noisy_total(
    sums: Sums,
    measures: Mapping[str, Measure],
    entropy: Entropy,
    *,
    signal: Mapping[str, float] = MappingProxyType({}),
) -> Script[NoisyTotal]:
    noise, assumed = sums.terms.noise, sums.terms.assumed
    layout = counts_layout(measures, noise, assumed, sums.devices, signal)
    # Central noise goes in before the sum is centred: wrapping first would break the bound on sensitivity.
    central = (
        layout.encode(noise.draw(measures, entropy, adders=1), entropy) if noise and noise.central else None
    )
    total = yield from sums.total(layout, plus=central)
    counts = {name: total.decode(name) for name in measures}
    for name in signal:
        (ring,) = layout.codecs[name].rings
        spread = math.sqrt(np.square(counts[name], dtype=np.float64).mean())
        if spread > 2**ring.bits / 5 or np.abs(counts[name]).max() > 0.49 * 2**ring.bits:
            raise BadSum("the sum wrapped around its ring")
    deviations = {
        name: total_deviation(noise, measure, assumed, cohort=sums.cohort_size, survivors=total.devices)
        for name, measure in measures.items()
    }
    return NoisyTotal(counts, deviations, total.devices)
