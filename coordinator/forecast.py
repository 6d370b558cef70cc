"""What a task will cost and give, worked out before anything is spent."""

import math
import os
from dataclasses import replace

from coordinator.compression.channels import channels_for
from coordinator.compression.downlink import Downlink
from coordinator.compression.traffic import fit_budget, key_bytes, upload_bytes
from coordinator.privacy_settings import DEFAULT_CLIP
from coordinator.query_task import QueryTask
from coordinator.rounds.noisy_sum import counts_layout, total_deviation
from coordinator.rounds.private_averaging import PrivateAveraging
from coordinator.task import Task
from edge_agent.core.masking.graph import MAX_COHORT
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.policy import Policy
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.accounting import epsilon_for, noise_multiplier
from edge_agent.core.privacy.clipping import STEPS_PER_VALUE
from edge_agent.core.privacy.gaussian import MAX_DEVIATION
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.settings import require
from edge_agent.host.tables import size, table

CLIP_BIT_NOISE = 0.25
"""Adaptive clipping needs the share of devices within the clip to be known better than this."""


def settle(task: Task, plan: Plan, *, fleet_size: int) -> Task:
    """Fills in what follows from the model and the fleet, and refuses what can't work with them."""
    training, privacy = task.training, task.privacy
    if budget := task.compression.bytes_per_round:
        least = fit_budget(
            channels_for(plan, task.compression, os.urandom),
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
        not getattr(plan, "statistics", ()),
        "Noise would break the model's BatchNorm statistics, and sending them exactly would void the "
        "guarantee. Use GroupNorm.",
    )
    evaluations = math.ceil(training.rounds / task.evaluation.every) if task.data.holdout else 0
    cohorts = max(fleet_size // training.devices_per_round, 1)
    uploads = privacy.participations or math.ceil((training.rounds + evaluations) / cohorts)
    task = replace(task, privacy=replace(privacy, participations=uploads))
    bit = learning.training_measures(1, adaptive=True)[learning.WITHIN_CLIP]
    bit_noise = _deviation(task, bit) / (2 * learning.HALF * training.devices_per_round)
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
    noise, adders = (
        task.noise,
        1 if privacy.noise == "central" else privacy.assumed.honest_survivors(task.cohort.min_devices),
    )
    require(
        noise is not None and noise.deviation(update, adders=adders) <= MAX_DEVIATION,
        "The noise would drown this model thousands of times over. "
        "Raise `epsilon` or `devices_per_round`, or lower `rounds`.",
    )
    return task


def describe_forecast(task: Task, plan: Plan, weights: Weights) -> str:
    devices, floats = task.training.devices_per_round, 4 * sum(tensor.size for tensor in weights.values())
    down = Downlink(plan, weights, exact=task.compression.name == "none").source.whole.size
    rows = [
        (
            "Rounds",
            f"{task.training.rounds} of {devices} devices, "
            f"{'masked' if task.privacy.masking else 'unmasked'}",
        ),
        ("Up", f"{_upload(task, plan)} a device and round (float32: {size(floats)})"),
        ("Down", f"{size(down)} for a newcomer, and {size(len(plan.to_bytes()))} once for the plan"),
    ]
    return table(
        [
            *rows,
            *(_noise_rows(task, plan) if task.noise else [("Noise", "none; set `epsilon` under [privacy]")]),
        ]
    )


def describe_query(task: QueryTask, fleet_size: int) -> str:
    inquiry, fewest, privacy = task.inquiry(0, b""), task.cohort.min_devices, task.privacy
    assert inquiry.question
    devices = max(min(task.query.devices or fleet_size, MAX_COHORT), fewest)
    layout = counts_layout(inquiry.question.measures, task.noise, privacy.assumed, devices, {})
    noise = (
        f"epsilon {privacy.epsilon:g} at delta {privacy.delta:g} for each {task.query.unit}"
        if task.noise
        else "no noise"
    )
    return table(
        [
            (
                "Up",
                f"about {size(layout.packed_bytes + key_bytes(devices, privacy.masks))} a device"
                + (f" in the first of {inquiry.stages} stages" if inquiry.stages > 1 else ""),
            ),
            ("Privacy", noise + (", in each run" if task.rounds > 1 else "")),
            ("Cohort needed", f"{fewest} devices; the fleet has {fleet_size}"),
        ]
    )


def _upload(task: Task, plan: Plan) -> str:
    devices, masks = task.training.devices_per_round, task.privacy.masks
    if task.noise:
        averaging = PrivateAveraging(task, plan, os.urandom)
        layout = counts_layout(
            averaging.measures, task.noise, task.privacy.assumed, devices, averaging.signal(devices)
        )
        return f"about {size(layout.packed_bytes + key_bytes(devices, masks))}"
    if budget := task.compression.bytes_per_round:
        return f"at most {size(budget)}"
    first = size(upload_bytes(channels_for(plan, task.compression, os.urandom), devices, masks, sums=2))
    return (
        f"about {first} at first, and less once totals show that to be safe,"
        if task.compression.name == "auto"
        else f"about {first}"
    )


def _noise_rows(task: Task, plan: Plan) -> list[tuple[str, str]]:
    privacy, noise, devices = task.privacy, task.noise, task.training.devices_per_round
    assert noise
    update = PrivateAveraging(task, plan, os.urandom).measures[learning.UPDATE]
    ratio = _deviation(task, update) / (STEPS_PER_VALUE * devices)
    clip = f"{'adaptive, from' if privacy.adaptive_clipping else 'fixed at'} {privacy.clip or DEFAULT_CLIP:g}"
    rows = [
        (
            "Privacy",
            f"epsilon {privacy.epsilon:g} at delta {privacy.delta:g}, with each device in at most "
            f"{privacy.participations} rounds",
        ),
        ("Noise", f"{privacy.noise}, multiplier {noise_multiplier(noise.rho):.3g}; clip {clip}"),
        ("Against signal", f"a round's noise is {ratio:.3g} times as long as the longest mean update"),
        (
            "Cohort needed",
            f"about {math.ceil(devices * ratio):,} devices a round for the two to be equal; "
            f"this task has {devices}",
        ),
    ]
    if epsilon_for(noise.task_rho, Policy.delta) > Policy.epsilon * (1 + 1e-9):
        rows.append(
            ("Budgets", f"devices stop at epsilon {Policy.epsilon:g} unless their policy allows more")
        )
    return rows


def _deviation(task: Task, measure: Measure) -> float:
    devices = task.training.devices_per_round
    return total_deviation(task.noise, measure, task.privacy.assumed, cohort=devices, survivors=devices)
