"""What a device contributes to each kind of round without noise, as named segments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.privacy.clipping import norm
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.randomness import Entropy, random_integer

EXAMPLES = "examples"
LOSS = "loss"
SQUARED_NORMS = "squared_norms"
SCORES = "scores"

BLUR = 0.02
"""The most by which a device shifts the scores that go into a spread."""

_LARGEST_LOSS = 1e39


@dataclass(frozen=True)
class Contribution:
    segments: Mapping[str, NDArray[Any]]
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Under noise, what the work itself guarantees about each segment."""
    on_sent: Callable[[], None] = lambda: None


def update_segment(index: int) -> str:
    return f"u{index}"


def require_finite(values: Floats, loss: float) -> None:
    if not (np.isfinite(norm(values)) and np.isfinite(loss)):
        raise SitOut(Reason.UPDATE_NOT_FINITE, "Training diverged: the update holds NaN or infinity.")


def training_segments(updates: Sequence[Floats], *, examples: int, loss: float) -> dict[str, NDArray[Any]]:
    """Each is weighted by the example count."""
    with np.errstate(over="ignore"):
        weighted = {
            update_segment(index): update * np.float32(examples) for index, update in enumerate(updates)
        }
    squares = np.array([norm(update) ** 2 / examples for update in weighted.values()])
    require_finite(squares, loss)
    return {
        EXAMPLES: np.array([float(examples)]),
        LOSS: np.array([examples * loss]),
        SQUARED_NORMS: squares,
    } | weighted


class EvaluationSums(NamedTuple):
    """The first two are weighted by example count. The rest count each device once, to give the spread."""

    weighted_loss: float
    weighted_accuracy: float
    loss: float
    squared_loss: float
    accuracy: float
    squared_accuracy: float


def evaluation_segments(examples: int, loss: float, accuracy: float, entropy: Entropy) -> Contribution:
    """An accuracy is a simple fraction, so exact sums of it and its square would give a few devices away."""
    if not loss < _LARGEST_LOSS:
        raise SitOut(Reason.UPDATE_NOT_FINITE, "The model's loss on the held-out rows isn't finite.")
    loss_blur, accuracy_blur = (BLUR * (random_integer(entropy) / 2**63 - 1) for _ in range(2))
    own_loss, own_accuracy = loss * (1 + loss_blur), accuracy + accuracy_blur
    spread = (own_loss, own_loss**2, own_accuracy, own_accuracy**2)
    return _scores(examples, EvaluationSums(examples * loss, examples * accuracy, *spread))


class ComparisonSums(NamedTuple):
    """Losses and accuracies are weighted by example count."""

    current_loss: float = 0
    candidate_loss: float = 0
    current_accuracy: float = 0
    candidate_accuracy: float = 0
    broken: float = 0
    """Devices on which the candidate alone fails, or gives NaN or infinity."""


def comparison_segments(examples: int, losses: Sequence[float], accuracies: Sequence[float]) -> Contribution:
    """Each sequence has the current model's score, then the candidate's."""
    current_works, candidate_works = (loss < _LARGEST_LOSS for loss in losses)
    losses = losses if current_works and candidate_works else (0, 0)
    weighted = [examples * score for score in (*losses, *accuracies)]
    return _scores(examples, ComparisonSums._make([*weighted, current_works and not candidate_works]))


def _scores(examples: int, sums: tuple[float, ...]) -> Contribution:
    return Contribution({EXAMPLES: np.array([examples], np.float64), SCORES: np.array(sums, np.float64)})
