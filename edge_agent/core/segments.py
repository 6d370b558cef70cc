"""What a device contributes to each kind of round without noise, as named segments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.compression.projections import Projection
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.learning.rules import Clustered, LocalRule, Outcome
from edge_agent.core.losses import ComparisonSums
from edge_agent.core.plan import Plan
from edge_agent.core.privacy.clipping import norm
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.randomness import Entropy, random_integer

EXAMPLES = "examples"
LOSS = "loss"
MEMBERS = "members"
SCORES = "scores"
ACCURACIES = "accuracies"

ACCURACY_BINS = 50

BLUR = 0.02
"""The most by which a device shifts the scores that go into a spread."""

_LARGEST_LOSS = 1e39


@dataclass(frozen=True)
class Contribution:
    segments: Mapping[str, NDArray[Any]]
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Under noise, what the work itself guarantees about each segment."""
    on_sent: Callable[[], None] = lambda: None
    optional: frozenset[str] = frozenset()
    """The round may end without a sum of these."""


def update_segment(index: int) -> str:
    return f"u{index}"


def norms_segment(slot: int) -> str:
    return f"n{slot}"


def weights_segment(slot: int) -> str:
    return f"w{slot}"


def require_finite(values: NDArray[Any], loss: float) -> None:
    if not (np.isfinite(norm(values)) and np.isfinite(loss)):
        raise SitOut(Reason.UPDATE_NOT_FINITE, "Training diverged: the update holds NaN or infinity.")


def training_contribution(
    projected: Sequence[Floats],
    projections: Sequence[Projection],
    outcome: Outcome,
    rule: LocalRule,
    plan: Plan,
    *,
    examples: int,
) -> Contribution:
    """Whatever the rule, statistics are weighted by example count."""
    names, segments = list(plan.shapes), {}
    # A total of all rows, less the large clusters' rows, would give away a small cluster's.
    counts_as = 1 if isinstance(rule, Clustered) else examples
    squares: dict[int, list[float]] = {slot: [] for slot in range(rule.slots)}
    for index, (values, projection) in enumerate(zip(projected, projections, strict=True)):
        slot, place = divmod(projection.tensors[0], len(names))
        update = outcome.updates.get(slot)
        factor = 0 if not update else examples if names[place] in plan.statistics else update.factor
        with np.errstate(over="ignore", invalid="ignore"):
            segments[update_segment(index)] = weighted = values * np.float32(factor)
        squares[slot].append(norm(weighted) ** 2 / counts_as)
    for slot, update in ((slot, outcome.updates.get(slot)) for slot in squares):
        require_finite(np.array([*squares[slot], update.weight if update else 0]), outcome.loss)
        segments[norms_segment(slot)] = np.array(squares[slot])
        segments[weights_segment(slot)] = np.array(
            [update.weight, examples] if update else [0, 0], np.float64
        )
    totals = {EXAMPLES: np.array([float(counts_as)]), LOSS: np.array([counts_as * outcome.loss])}
    if isinstance(rule, Clustered):
        totals[MEMBERS] = np.array([float(slot in outcome.updates) for slot in squares])
    return Contribution(totals | segments, optional=frozenset(segments))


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
    scores = _scores(examples, EvaluationSums(examples * loss, examples * accuracy, *spread)).segments
    bins = np.arange(ACCURACY_BINS + 1) == round(min(max(own_accuracy, 0), 1) * ACCURACY_BINS)
    return Contribution({**scores, ACCURACIES: bins.astype(np.int64)}, optional=frozenset([ACCURACIES]))


def comparison_segments(examples: int, losses: Sequence[float], accuracies: Sequence[float]) -> Contribution:
    """Each sequence has the current model's score, then the candidate's."""
    current_works, candidate_works = (loss < _LARGEST_LOSS for loss in losses)
    losses = losses if current_works and candidate_works else (0, 0)
    weighted = [examples * score for score in (*losses, *accuracies)]
    return _scores(examples, ComparisonSums._make([*weighted, current_works and not candidate_works]))


def _scores(examples: int, sums: tuple[float, ...]) -> Contribution:
    return Contribution({EXAMPLES: np.array([examples], np.float64), SCORES: np.array(sums, np.float64)})
