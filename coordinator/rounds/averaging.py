"""From devices' updates to their mean, weighted by example count, in as few bytes as is safe."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordinator.compression.channels import channels_for
from coordinator.compression.traffic import fit_budget
from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums, examples_in
from coordinator.task import Task
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.compression.layout import Codec, Layout, Total
from edge_agent.core.errors import BadSum
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.randomness import Entropy
from edge_agent.core.segments import EXAMPLES, LOSS, SQUARED_NORMS, update_segment


@dataclass(frozen=True)
class Average:
    update: Weights
    devices: int
    examples: int | None
    loss: float
    clip: float | None = None


class WeightedAveraging:
    def __init__(self, task: Task, plan: Plan, entropy: Entropy) -> None:
        self._task, self._shapes, self._entropy = task, plan.shapes, entropy
        self._channels = channels_for(plan, task.compression, entropy, rounds=task.rounds)
        self._rounds_since_discard, self._patience = 0, 2

    def prepare(self) -> dict[str, Any]:
        """This attempt's part of the terms."""
        if budget := self._task.compression.bytes_per_round:
            devices, assumed = self._task.training.devices_per_round, self._task.privacy.masks
            fit_budget(self._channels, budget, devices, assumed, sums=1 if self._predictable else 2)
        self._projections = tuple(channel.projection(self._entropy) for channel in self._channels)
        return {"projections": self._projections}

    def average(self, sums: Sums) -> Script[Average]:
        count: dict[str, Codec] = {EXAMPLES: WideRange(1)}
        norms: dict[str, Codec] = {SQUARED_NORMS: WideRange(len(self._channels))}
        measured = None
        if not self._predictable:
            measured, norms = _bounds((yield from sums.total(Layout(count | norms)))), {}
            sums.require_cohort()
        updates = {
            update_segment(index): channel.codec(
                projection.length(channel.size),
                sums.devices,
                measured[index] if measured else None,
                self._entropy,
            )
            for index, (channel, projection) in enumerate(zip(self._channels, self._projections, strict=True))
        }
        total = yield from sums.total(Layout(count | norms | {LOSS: WideRange(1)} | updates))
        examples = examples_in(total)
        loss = float(total.decode(LOSS)[0]) / examples
        update = self._decode(total, measured or _bounds(total), examples, predicted=not measured)
        return Average(update, total.devices, examples, loss)

    def back_off(self) -> None:
        self._rounds_since_discard, self._patience = 0, 4 * self._patience
        for channel in self._channels:
            channel.gauge.back_off()

    @property
    def _predictable(self) -> bool:
        steady = all(channel.gauge.steady for channel in self._channels if channel.predicts)
        return steady and self._rounds_since_discard >= self._patience

    def _decode(self, total: Total, bounds: list[float], examples: int, *, predicted: bool) -> Weights:
        """All are read before any is learnt from, so that a discarded sum leaves no trace."""
        channels = self._channels
        totals = [
            channel.gauge.read(total, update_segment(index), bounds[index], predicted=predicted)
            for index, channel in enumerate(channels)
        ]
        lifted = []
        for index, (channel, values) in enumerate(zip(channels, totals, strict=True)):
            channel.gauge.learn(total, update_segment(index), values, bounds[index])
            with np.errstate(over="ignore", invalid="ignore"):
                mean = (values / examples).astype(np.float32, copy=False)
                lifted.append((channel.tensors, channel.lift(self._projections[index], mean)))
        self._rounds_since_discard += 1
        return as_tensors(lifted, self._shapes)


def as_tensors(
    segments: Iterable[tuple[Sequence[int], Floats]], shapes: dict[str, tuple[int, ...]]
) -> Weights:
    """Cuts each segment back into the tensors that were laid end to end in it."""
    named, update = list(shapes.items()), {}
    for tensors, values in segments:
        for name, shape in (named[index] for index in tensors):
            update[name], values = values[: math.prod(shape)].reshape(shape), values[math.prod(shape) :]
    return update


def _bounds(total: Total) -> list[float]:
    """By Cauchy and Schwarz, no subset of the weighted updates sums to a larger norm."""
    squared_norms = total.decode(SQUARED_NORMS)
    if squared_norms.min() < 0:
        raise BadSum("the sum holds rubbish")
    bounds: list[float] = np.sqrt(examples_in(total) * squared_norms).tolist()
    return bounds
