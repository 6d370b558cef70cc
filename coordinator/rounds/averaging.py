"""From devices' updates to their weighted mean, in as few bytes as is safe."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from coordinator.compression.channels import Channel, channels_for
from coordinator.compression.fractions import FEWEST_ROUNDS
from coordinator.compression.settings import CompressionSettings
from coordinator.compression.traffic import fit_budget
from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums, examples_in
from coordinator.strategies.average import Average
from coordinator.task import Task
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.compression.layout import Codec, Layout, Total
from edge_agent.core.compression.projections import Projection
from edge_agent.core.errors import BadSum
from edge_agent.core.learning.rules import Clustered, Corrected
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.protocol.work import Training
from edge_agent.core.randomness import Entropy
from edge_agent.core.segments import EXAMPLES, LOSS, MEMBERS, norms_segment, update_segment, weights_segment

_CONTROL = CompressionSettings("quantize", bits=16)
"""An error in a control is never corrected, so it adds up from round to round."""

Bounds = dict[int, float]


def task_channels(task: Task, plan: Plan, entropy: Entropy) -> list[Channel]:
    """For each slot of the local rule in turn. A tensor's place counts on from slot to slot."""
    rule, channels = task.algorithm.local_rule(), []
    samples = task.bears_sampling and (task.rounds >= FEWEST_ROUNDS or bool(task.compression.bytes_per_round))
    for slot in range(rule.slots):
        control = isinstance(rule, Corrected) and slot and task.compression.name != "none"
        settings = _CONTROL if control else task.compression
        for channel in channels_for(plan, settings, entropy, samples=samples, masked=task.privacy.masking):
            channel.tensors = tuple(slot * len(plan.shapes) + place for place in channel.tensors)
            channels.append(channel)
    return channels


def strictest_policy(task: Task) -> float:
    """A device with a higher `min_cohort` can't take part: it could keep every cluster from being summed."""
    rule, cohort = task.algorithm.local_rule(), task.cohort
    if not isinstance(rule, Clustered):
        return math.inf
    return max(cohort.min_devices, math.ceil(cohort.devices_per_round / rule.clusters))


class WeightedAveraging:
    def __init__(self, task: Task, plan: Plan, entropy: Entropy) -> None:
        self._task, self._plan, self._entropy = task, plan, entropy
        self._rule = task.algorithm.local_rule()
        self._channels = task_channels(task, plan, entropy)
        self._slots: dict[int, list[int]] = {}
        """The channels of each."""
        for index, channel in enumerate(self._channels):
            self._slots.setdefault(channel.tensors[0] // len(plan.shapes), []).append(index)
        self._rounds_since_discard, self._patience = 0, 2

    def prepare(self) -> dict[str, Any]:
        """An attempt's part of the terms."""
        if budget := self._task.compression.bytes_per_round:
            devices, assumed = self._task.cohort.devices_per_round, self._task.privacy.masks
            fit_budget(self._channels, budget, devices, assumed, sums=1 if self._predictable else 2)
        return {"projections": tuple(channel.projection(self._entropy) for channel in self._channels)}

    def average(self, sums: Sums) -> Script[list[Average]]:
        work = sums.terms.work
        assert isinstance(work, Training)
        members = (yield from self._count_members(sums)) if isinstance(self._rule, Clustered) else ()
        fewest = min(sums.fewest, strictest_policy(self._task))  # A claim above that was raised in mid-round.
        slots = [slot for slot in self._slots if not members or members[slot] >= fewest]
        count: dict[str, Codec] = {EXAMPLES: WideRange(1)}
        norms: dict[str, Codec] = {norms_segment(slot): WideRange(len(self._slots[slot])) for slot in slots}
        measured = None
        if not self._predictable:
            measured, norms = self._bounds((yield from sums.total(Layout(count | norms))), slots), {}
            sums.require_cohort()
        codecs = count | norms | {LOSS: WideRange(1)}
        for slot in slots:
            codecs[weights_segment(slot)] = WideRange(2)
            for index in self._slots[slot]:
                channel, bound = self._channels[index], measured[index] if measured else None
                length = work.projections[index].length(channel.size)
                codecs[update_segment(index)] = channel.codec(length, sums.devices, bound, self._entropy)
        total = yield from sums.total(Layout(codecs))
        loss = float(total.decode(LOSS)[0]) / examples_in(total)
        updates = self._decode(total, slots, work.projections, measured)
        if members:  # Only the rows of the clusters that were summed are known.
            examples = round(sum(float(total.decode(weights_segment(slot))[1]) for slot in slots))
            return [Average(updates, total.devices, examples or None, loss, members=members)]
        weight = self._rule.divisor(*total.decode(weights_segment(0)).tolist())
        return [Average(updates, total.devices, examples_in(total), loss, weight=weight)]

    def back_off(self) -> None:
        self._rounds_since_discard, self._patience = 0, 4 * self._patience
        for channel in self._channels:
            channel.gauge.back_off()

    @property
    def _predictable(self) -> bool:
        """The totals of small groups and of clusters differ too much from one to the next."""
        if self._task.combining.group or isinstance(self._rule, Clustered):
            return False
        steady = all(channel.gauge.steady for channel in self._channels if channel.predicts)
        return steady and self._rounds_since_discard >= self._patience

    def _count_members(self, sums: Sums) -> Script[tuple[int, ...]]:
        total = yield from sums.total(Layout({MEMBERS: WideRange(len(self._slots))}))
        members = total.decode(MEMBERS)
        if members.min() < 0 or members.sum() != total.devices:
            raise BadSum("the sizes of the clusters are impossible")
        sums.hold_cohort()  # A sum without one of them would show its cluster, and might be too small.
        return tuple(map(int, members))

    def _bounds(self, total: Total, slots: Sequence[int]) -> Bounds:
        """By Cauchy and Schwarz, no subset of the weighted updates sums to a larger norm."""
        bounds: Bounds = {}
        for slot in slots:
            squared_norms = total.decode(norms_segment(slot))
            if squared_norms.min() < 0:
                raise BadSum("the sum holds rubbish")
            bounds |= zip(
                self._slots[slot], np.sqrt(examples_in(total) * squared_norms).tolist(), strict=True
            )
        return bounds

    def _decode(
        self, total: Total, slots: Sequence[int], projections: Sequence[Projection], measured: Bounds | None
    ) -> dict[int, Weights]:
        """All are read before any is learnt from, so that a discarded sum leaves no trace."""
        bounds, names = measured or self._bounds(total, slots), list(self._plan.shapes)
        totals = {
            index: self._channels[index].gauge.read(
                total, update_segment(index), bound, predicted=not measured
            )
            for index, bound in bounds.items()
        }
        weights = {slot: total.decode(weights_segment(slot)).tolist() for slot in slots}
        if not all(min(pair) > 0 for pair in weights.values()):
            raise BadSum("the updates' weights are impossible")
        updates = {}
        for slot, (weight, examples) in weights.items():
            lifted = []
            for index in self._slots[slot]:
                channel = self._channels[index]
                places = [place % len(names) for place in channel.tensors]
                is_statistic = names[places[0]] in self._plan.statistics
                divisor = examples if is_statistic else self._rule.divisor(weight, examples)
                channel.gauge.learn(total, update_segment(index), totals[index], bounds[index])
                with np.errstate(over="ignore", invalid="ignore"):
                    mean = (totals[index] / divisor).astype(np.float32, copy=False)
                    lifted.append((places, channel.lift(projections[index], mean)))
            updates[slot] = as_tensors(lifted, self._plan.shapes)
        self._rounds_since_discard += 1
        return updates


def as_tensors(
    segments: Iterable[tuple[Sequence[int], Floats]], shapes: dict[str, tuple[int, ...]]
) -> Weights:
    """Cuts each segment back into the tensors that were laid end to end in it."""
    named, update = list(shapes.items()), {}
    for tensors, values in segments:
        for name, shape in (named[index] for index in tensors):
            update[name], values = values[: math.prod(shape)].reshape(shape), values[math.prod(shape) :]
    return {name: update[name] for name in shapes}
