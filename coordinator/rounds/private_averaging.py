"""From devices' updates to their mean under differential privacy: clipped, equally weighted and noised."""

import math
from typing import Any

from coordinator.compression.channels import Sampled
from coordinator.privacy_settings import DEFAULT_CLIP
from coordinator.rounds.averaging import as_tensors
from coordinator.rounds.noisy_sum import noisy_total
from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums
from coordinator.strategies.average import Average
from coordinator.task import Task
from edge_agent.core.plan import Plan
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.clipping import STEPS_PER_VALUE, Clipping
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.randomness import SEED_BYTES, Entropy

CLIP_RATE = 0.2
"""Adaptive clipping follows the median norm at this rate (Andrew et al. 2021)."""


class PrivateAveraging:
    def __init__(self, task: Task, plan: Plan, entropy: Entropy, *, clip: float | None = None) -> None:
        """`clip` is where an earlier run had got to."""
        self._task, self._shapes, self._entropy = task, plan.shapes, entropy
        sizes = dict(enumerate(map(math.prod, plan.shapes.values())))
        self._channel = Sampled(sizes, None, task.compression.fraction or 1)
        self._clip = clip or task.privacy.clip or DEFAULT_CLIP
        self._unevenness = 2.0

    @property
    def measures(self) -> dict[str, Measure]:
        return learning.training_measures(
            self._channel.count, adaptive=bool(self._task.privacy.adaptive_clipping)
        )

    def signal(self, devices: int) -> dict[str, float]:
        """How far a value of the update's total can reach without its noise, if all devices agree."""
        return {learning.UPDATE: 6 * self._unevenness * STEPS_PER_VALUE * devices}

    def prepare(self) -> dict[str, Any]:
        self._projection = self._channel.projection(self._entropy)
        # A sample of an update is shorter than the whole. A clip that didn't shrink with it would add noise.
        bound = self._clip * math.sqrt(self._channel.count / self._channel.size)
        self._clipping = Clipping(bound, self._entropy(SEED_BYTES))
        adaptive = bool(self._task.privacy.adaptive_clipping)
        return {"projections": (self._projection,), "clipping": self._clipping, "adaptive": adaptive}

    def average(self, sums: Sums) -> Script[list[Average]]:
        total = yield from noisy_total(sums, self.measures, self._entropy, signal=self.signal(sums.devices))
        channel, devices = self._channel, total.devices
        mean = self._clipping.decode(total.counts[learning.UPDATE], channel.count).astype("f") / devices
        update = as_tensors([(channel.tensors, self._projection.lift(mean, channel.size))], self._shapes)
        if learning.WITHIN_CLIP in total.counts:
            within = learning.mean_share(total.counts[learning.WITHIN_CLIP][0], devices)
            self._clip = min(max(self._clip * math.exp(-CLIP_RATE * (within - 0.5)), 1e-12), 1e12)
        (loss_share,) = total.mean_shares(learning.LOSS)
        bound = self._task.privacy.loss_bound
        error = total.deviations[learning.LOSS] / (2 * learning.HALF * devices)
        return [Average({0: update}, devices, None, loss_share * bound, 5 * error * bound, self._clip)]

    def back_off(self) -> None:
        self._unevenness *= 8
