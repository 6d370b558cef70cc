"""What a device contributes to training and evaluation under noise. Every device weighs the same."""

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.exact import Reals
from edge_agent.core.compression.hadamard import padded_size
from edge_agent.core.privacy.clipping import Clipping, norm, sensitivity
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.randomness import Entropy

UPDATE, LOSS, WITHIN_CLIP, SCORES = "update", "loss", "within_clip", "scores"

METRIC_SHARE = 0.05
"""The share of a round's charge that goes to the loss, and again to the clip's bit."""
HALF = 128
"""A share from 0 to 1 travels as an integer from -HALF to HALF, which halves its sensitivity."""

Counts = dict[str, NDArray[np.int64]]


def training_measures(size: int, *, adaptive: bool) -> dict[str, Measure]:
    metrics = dict.fromkeys(
        [LOSS, *([WITHIN_CLIP] if adaptive else [])], Measure(1, HALF, HALF, METRIC_SHARE)
    )
    return {
        UPDATE: Measure(padded_size(size), sensitivity(size), None, 1 - METRIC_SHARE * len(metrics))
    } | metrics


def training_counts(
    update: Reals, loss_share: float, clipping: Clipping, entropy: Entropy, *, adaptive: bool
) -> Counts:
    within = {WITHIN_CLIP: _centred(norm(update) <= clipping.bound)} if adaptive else {}
    return {UPDATE: clipping.encode(update, entropy), LOSS: _centred(loss_share)} | within


EVALUATION_MEASURES = {SCORES: Measure(4, 2 * HALF, HALF, 1)}


def evaluation_counts(loss_share: float, accuracy: float) -> Counts:
    loss_share = min(loss_share, 1)
    return {SCORES: _centred(loss_share, loss_share**2, accuracy, accuracy**2)}


def mean_shares(totals: NDArray[np.int64], devices: int) -> list[float]:
    means: list[float] = np.clip(totals / devices / (2 * HALF) + 0.5, 0, 1).tolist()
    return means


def _centred(*shares: float) -> NDArray[np.int64]:
    return np.array([round((2 * min(max(share, 0), 1) - 1) * HALF) for share in shares], np.int64)
