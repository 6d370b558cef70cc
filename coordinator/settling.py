"""The settings that a task leaves open until its model and its fleet are known."""

import math
import os
from dataclasses import replace

from coordinator.compression.traffic import fit_budget
from coordinator.rounds.averaging import task_channels
from coordinator.rounds.noisy_sum import total_deviation
from coordinator.rounds.private_averaging import PrivateAveraging
from coordinator.task import Task
from edge_agent.core.plan import Plan
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.gaussian import MAX_DEVIATION
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.settings import require

CLIP_BIT_NOISE = 0.25
"""Adaptive clipping needs the share of devices within the clip to be known better than this."""


def settle(task: Task, plan: Plan, *, fleet_size: int) -> Task:
    """Fills in what follows from the model and the fleet, and refuses what can't work with them."""
    training, privacy = task.training, task.privacy
    if budget := task.compression.bytes_per_round:
        least = fit_budget(
            task_channels(task, plan, os.urandom),
            budget,
            training.devices_per_round,
            privacy.masks,
            sums=2,
        )
        require(
            least <= budget,
            f"`bytes_per_round` is {budget:,}, and keys and the thinnest update take {least:,}. "
            "Raise it, or lower `devices_per_round`.",
        )
    if not privacy.noised:
        return task
    require(
        not plan.statistics,
        "Noise would break the model's BatchNorm statistics, and sending them exactly would void the "
        "guarantee. Use GroupNorm.",
    )
    cohorts = max(fleet_size // training.devices_per_round, 1)
    uploads = privacy.participations or math.ceil(count_sums(task) / cohorts)
    task = replace(task, privacy=replace(privacy, participations=uploads))
    bit = learning.training_measures(1, adaptive=True)[learning.WITHIN_CLIP]
    bit_noise = share_noise(task, bit)
    require(
        bit_noise <= CLIP_BIT_NOISE or not privacy.adaptive_clipping,
        f"Adaptive clipping would follow only noise here: it needs about "
        f"{math.ceil(training.devices_per_round * bit_noise / CLIP_BIT_NOISE):,} devices a round. "
        "Set a fixed `clip`.",
    )
    adaptive = privacy.adaptive_clipping or (
        privacy.adaptive_clipping is None and not privacy.clip and bit_noise <= CLIP_BIT_NOISE
    )
    task = replace(task, privacy=replace(task.privacy, adaptive_clipping=adaptive))
    update = PrivateAveraging(task, plan, os.urandom).measures[learning.UPDATE]
    adders = 1 if privacy.noise == "central" else privacy.assumed.honest_survivors(task.cohort.min_devices)
    require(
        task.noise is not None and task.noise.deviation(update, adders=adders) <= MAX_DEVIATION,
        "The noise would drown this model thousands of times over. "
        "Raise `epsilon` or `devices_per_round`, or lower `rounds`.",
    )
    return task


def count_sums(task: Task) -> int:
    """Each round of training or evaluation costs its devices one participation."""
    return task.rounds + (math.ceil(task.rounds / task.evaluation.every) if task.data.holdout else 0)


def share_noise(task: Task, measure: Measure) -> float:
    """The deviation in a mean of shares from 0 to 1."""
    return sum_deviation(task, measure) / (2 * learning.HALF * task.training.devices_per_round)


def sum_deviation(task: Task, measure: Measure) -> float:
    devices = task.training.devices_per_round
    return total_deviation(task.noise, measure, task.privacy.assumed, cohort=devices, survivors=devices)
