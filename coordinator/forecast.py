"""What a task will cost and give, worked out before anything is spent."""

import math
import os

import numpy as np

from coordinator.compression.channels import Automatic
from coordinator.compression.downlink import Downlink
from coordinator.compression.traffic import key_bytes, key_download_bytes, upload_bytes
from coordinator.privacy_settings import DEFAULT_CLIP
from coordinator.query_task import QueryTask
from coordinator.rounds.averaging import task_channels
from coordinator.rounds.noisy_sum import counts_layout
from coordinator.rounds.private_averaging import PrivateAveraging
from coordinator.settling import count_sums, share_noise, sum_deviation
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.task import Task
from edge_agent.core.masking.graph import MAX_COHORT
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.policy import Policy
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.accounting import epsilon_for, noise_multiplier
from edge_agent.core.privacy.clipping import STEPS_PER_VALUE
from edge_agent.host.tables import size, table


def describe_forecast(task: Task, plan: Plan, weights: Weights, *, fleet_size: int) -> str:
    devices, floats = task.training.devices_per_round, 4 * sum(tensor.size for tensor in weights.values())
    # The first weights may be zeros, which would compress as no trained ones do.
    random = np.random.default_rng(0)
    trained = {name: random.standard_normal(each.shape, np.float32) for name, each in weights.items()}
    models = task.algorithm.begin(Checkpoint([trained])).models
    down = Downlink(plan, models, exact=task.compression.name == "none").source.whole.size
    keys = key_download_bytes(devices, task.privacy.masks)
    rows = [
        (
            "Rounds",
            f"{task.training.rounds} of {devices} devices, "
            f"{'masked' if task.privacy.masking else 'unmasked'}",
        ),
        ("Up", f"{_upload(task, plan)} a device and round (float32: {size(floats)})"),
        (
            "Down",
            f"about {size(down)} of model at most, {size(keys)} of keys a sum, and "
            f"{size(len(plan.to_bytes()))} once for the plan",
        ),
    ]
    if not task.noise:
        return table([*rows, ("Noise", "none; set `epsilon` under [privacy]")])
    return table([*rows, *_noise_rows(task, plan), *_fleet_rows(task, fleet_size)])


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
    channels = task_channels(task, plan, os.urandom)
    first = size(upload_bytes(channels, devices, masks, sums=2))
    if any(isinstance(channel, Automatic) for channel in channels):
        return f"about {first} at first, and less once totals show that to be safe,"
    return f"about {first}"


def _noise_rows(task: Task, plan: Plan) -> list[tuple[str, str]]:
    privacy, noise, devices = task.privacy, task.noise, task.training.devices_per_round
    assert noise
    measures = PrivateAveraging(task, plan, os.urandom).measures
    update, values = measures[learning.UPDATE], sum(map(math.prod, plan.shapes.values()))
    # The noise on padding is dropped, and that on a sample is scaled up with it.
    ratio = sum_deviation(task, update) / (STEPS_PER_VALUE * devices) * math.sqrt(values / update.size)
    loss_noise = share_noise(task, measures[learning.LOSS]) * privacy.loss_bound
    clip = f"{'adaptive, from' if privacy.adaptive_clipping else 'fixed at'} {privacy.clip or DEFAULT_CLIP:g}"
    return [
        (
            "Privacy",
            f"epsilon {privacy.epsilon:g} at delta {privacy.delta:g}, with each device in at most "
            f"{privacy.participations} rounds",
        ),
        ("Noise", f"{privacy.noise}, multiplier {noise_multiplier(noise.rho):.3g}; clip {clip}"),
        ("Against signal", f"a round's noise is {ratio:.3g} times as long as the longest mean update"),
        ("Reported loss", f"off by about {loss_noise:.2g}; a lower `loss_bound` sharpens it"),
        (
            "Cohort needed",
            f"about {math.ceil(devices * ratio):,} devices a round for the two to be equal; "
            f"this task has {devices}",
        ),
    ]


def _fleet_rows(task: Task, fleet_size: int) -> list[tuple[str, str]]:
    privacy, noise = task.privacy, task.noise
    assert noise
    assert privacy.participations
    needed = task.training.devices_per_round * math.ceil(count_sums(task) / privacy.participations)
    rows = [("Fleet needed", f"{needed:,} devices that turn up, to fill every round; it has {fleet_size:,}")]
    if privacy.delta * max(needed, fleet_size) >= 1:
        rows.append(("Warning", "a `delta` this large allows some devices no privacy at all; lower it"))
    if epsilon_for(noise.task_rho, Policy.delta) > Policy.epsilon * (1 + 1e-9):
        rows.append(
            ("Budgets", f"devices stop at epsilon {Policy.epsilon:g} unless their policy allows more")
        )
    return rows
