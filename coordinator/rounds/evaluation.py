"""An evaluation round, and its figures."""

import math

import numpy as np
from numpy.typing import NDArray

from coordinator.rounds.noisy_sum import noisy_total
from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums, examples_in
from coordinator.store.tables import EvaluationRow
from coordinator.task import Task
from edge_agent.core.compression.exact import Counts
from edge_agent.core.privacy import learning
from edge_agent.core.randomness import Entropy
from edge_agent.core.scoring import has_accuracy
from edge_agent.core.segments import ACCURACIES, ACCURACY_BINS, EvaluationSums

FEWEST_FOR_A_TENTH = 20


def evaluate(sums: Sums, task: Task, entropy: Entropy) -> Script[EvaluationRow]:
    yield from sums.work("scores")
    row = (
        yield from _under_noise(sums, task.privacy.loss_bound, entropy)
        if sums.terms.noise
        else _exactly(sums)
    )
    if not has_accuracy(task.model.loss):
        row.accuracy = row.accuracy_spread = row.accuracy_worst_tenth = None
    return row


def _exactly(sums: Sums) -> Script[EvaluationRow]:
    bins = {ACCURACIES: Counts(ACCURACY_BINS + 1, 24)} if sums.devices >= FEWEST_FOR_A_TENTH else {}
    total, values = yield from sums.scores(len(EvaluationSums._fields), **bins)
    scores, examples, devices = EvaluationSums(*values), examples_in(total), total.devices
    return EvaluationRow(
        devices=devices,
        examples=examples,
        loss=scores.weighted_loss / examples,
        loss_spread=_spread(scores.loss / devices, scores.squared_loss / devices),
        accuracy=scores.weighted_accuracy / examples,
        accuracy_spread=_spread(scores.accuracy / devices, scores.squared_accuracy / devices),
        accuracy_worst_tenth=_worst_tenth(total.decode(ACCURACIES), devices) if bins else None,
    )


def _under_noise(sums: Sums, loss_bound: float, entropy: Entropy) -> Script[EvaluationRow]:
    total = yield from noisy_total(sums, learning.EVALUATION_MEASURES, entropy)
    loss, squared_loss, accuracy, squared_accuracy = total.mean_shares(learning.SCORES)
    return EvaluationRow(
        devices=total.devices,
        loss=loss * loss_bound,
        loss_spread=_spread(loss, squared_loss) * loss_bound,
        accuracy=accuracy,
        accuracy_spread=_spread(accuracy, squared_accuracy),
    )


def _worst_tenth(bins: NDArray[np.int64], devices: int) -> float:
    """The mean accuracy of the devices with the lowest."""
    among_worst = np.diff(np.minimum(np.cumsum(bins.clip(0)), devices / 10), prepend=0)
    return float(among_worst @ np.linspace(0, 1, len(bins)) / (devices / 10))


def _spread(mean: float, mean_square: float) -> float:
    return math.sqrt(max(mean_square - mean**2, 0))
