"""What a device contributes to training and evaluation under noise. Every device weighs the same."""

import math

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
ABSENCE_DEVIATIONS = 3

Counts = dict[str, NDArray[np.int64]]


def _shares_measure(count: int, share: float) -> Measure:
    return Measure(count + 1, HALF * math.sqrt(count + 1), HALF, share)


EVALUATION_MEASURES = {SCORES: _shares_measure(4, 1)}


def training_measures(size: int, *, adaptive: bool) -> dict[str, Measure]:
    metrics = {LOSS: _shares_measure(1, METRIC_SHARE)}
    if adaptive:
        metrics[WITHIN_CLIP] = Measure(1, HALF, HALF, METRIC_SHARE)
    return {
        UPDATE: Measure(padded_size(size), sensitivity(size), None, 1 - METRIC_SHARE * len(metrics))
    } | metrics


def training_counts(
    update: Reals, loss_share: float, clipping: Clipping, entropy: Entropy, *, adaptive: bool
) -> Counts:
    within = {WITHIN_CLIP: _centred(norm(update) <= clipping.bound)} if adaptive else {}
    return {UPDATE: clipping.encode(update, entropy), LOSS: _shares(loss_share)} | within


def evaluation_counts(loss_share: float, accuracy: float) -> Counts:
    loss_share = min(loss_share, 1)
    return {SCORES: _shares(loss_share, loss_share**2, accuracy, accuracy**2)}


def mean_shares(totals: NDArray[np.int64], devices: int, deviation: float) -> list[float]:
    """Over the devices that had scores: all, unless their noised count is clearly less."""
    present = float(totals[-1]) / HALF
    if present > devices - ABSENCE_DEVIATIONS * deviation / HALF:
        present = devices
    return [mean_share(total, max(present, 1)) for total in totals[:-1]]


def mean_share(total: float, devices: float) -> float:
    return min(max(float(total) / devices / (2 * HALF) + 0.5, 0), 1)


def _shares(*shares: float) -> NDArray[np.int64]:
    """The last value counts the device. One that sends zeros would otherwise pull means towards a half."""
    return _centred(*shares, 1)


def _centred(*shares: float) -> NDArray[np.int64]:
    return np.array([round((2 * min(max(share, 0), 1) - 1) * HALF) for share in shares], np.int64)
