"""What a device contributes to each kind of round, as named segments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.core.compression.layout import Segments
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.plan import Weights

EXAMPLES = "examples"
LOSS = "loss"
SQUARED_NORMS = "squared_norms"
SCORES = "scores"

_LARGEST_LOSS = 1e39


def update_of(tensor: str) -> str:
    return f"update/{tensor}"


def training_segments(before: Weights, after: Weights, *, examples: int, loss: float) -> Segments:
    """Each is weighted by the example count. Uses up `after`."""
    updates = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for name, tensor in after.items():
            update = updates[update_of(name)] = tensor.ravel()
            update -= before[name].ravel()
            update *= np.float32(examples)
        squares = np.array(
            [np.einsum("i,i", update, update, dtype=np.float64) for update in updates.values()]
        )
    if not (np.isfinite(squares).all() and np.isfinite(loss)):
        raise SitOut(Reason.UPDATE_NOT_FINITE, "Training diverged: the update holds NaN or infinity.")
    statistics = {EXAMPLES: [float(examples)], LOSS: [examples * loss], SQUARED_NORMS: squares / examples}
    return {name: np.asarray(values) for name, values in statistics.items()} | updates


class EvaluationSums(NamedTuple):
    """The first two are weighted by example count. The rest count each device once, to give the spread."""

    weighted_loss: float
    weighted_accuracy: float
    loss: float
    squared_loss: float
    accuracy: float
    squared_accuracy: float


def evaluation_segments(examples: int, loss: float, accuracy: float) -> Segments:
    if not loss < _LARGEST_LOSS:
        raise SitOut(Reason.UPDATE_NOT_FINITE, "The model's loss on the held-out rows isn't finite.")
    return _scores(
        examples, EvaluationSums(examples * loss, examples * accuracy, loss, loss**2, accuracy, accuracy**2)
    )


class ComparisonSums(NamedTuple):
    """Losses and accuracies are weighted by example count."""

    current_loss: float = 0
    candidate_loss: float = 0
    current_accuracy: float = 0
    candidate_accuracy: float = 0
    broken: float = 0
    """Devices on which the candidate alone gives NaN or infinity."""


def comparison_segments(examples: int, losses: Sequence[float], accuracies: Sequence[float]) -> Segments:
    """Each sequence has the current model's score, then the candidate's."""
    current_works, candidate_works = (loss < _LARGEST_LOSS for loss in losses)
    losses = losses if current_works and candidate_works else (0, 0)
    weighted = [examples * score for score in (*losses, *accuracies)]
    return _scores(examples, ComparisonSums._make([*weighted, current_works and not candidate_works]))


def _scores(examples: int, sums: tuple[float, ...]) -> Segments:
    return {EXAMPLES: np.array([examples], np.float64), SCORES: np.array(sums, np.float64)}
