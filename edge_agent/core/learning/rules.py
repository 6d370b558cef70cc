"""Local rules: from the models that came down to the updates that go up, and what their sum is divided by.

A rule has one slot for each model-shaped thing that travels, the same down as up. Most have one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from edge_agent.core.learning.lesson import UNBENT, Bend, Fit, Lesson, blend, difference, zeros_like
from edge_agent.core.plan import LocalTerms, Weights
from edge_agent.core.privacy.clipping import norm
from edge_agent.core.records import tag_union
from edge_agent.core.settings import require

Train = Callable[[Weights, Bend], Fit]

MAX_CLUSTERS = 32
LEAST_SHARE = 0.1
"""A device that got through less of its work than this is weighted as if it had done this much."""


@dataclass(frozen=True)
class Update:
    change: Weights
    factor: float
    """What the change is multiplied by, in the sum."""
    weight: float
    """Its part of the divisor."""


@dataclass(frozen=True)
class Outcome:
    updates: dict[int, Update]
    """By slot, starting with the model that was trained. The others get zeros."""
    loss: float
    on_sent: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Weighted:
    """Training as it is, weighted by example count. A `pull` holds it near the model that came down."""

    plain_mean: ClassVar[bool] = True
    """Whether the rule still makes sense with equal weights, which noise needs."""

    pull: float = 0

    @property
    def slots(self) -> int:
        return 1

    @property
    def terms(self) -> LocalTerms:
        return LocalTerms(pulled=self.pull > 0)

    def choose(self, lesson: Lesson, models: Sequence[Weights]) -> int:
        """The slot whose model this device uses."""
        return 0

    def run(self, lesson: Lesson, models: Sequence[Weights], train: Train) -> Outcome:
        slot = self.choose(lesson, models)
        fit = train(models[slot], Bend(self.pull, models[slot]) if self.pull else UNBENT)
        return Outcome({slot: self._weigh(lesson, models[slot], fit)}, fit.loss)

    def divisor(self, weight: float, examples: float) -> float:
        """Takes the totals of both."""
        return weight

    def _weigh(self, lesson: Lesson, start: Weights, fit: Fit) -> Update:
        """A partial update is shorter, so it weighs more: else the model would lean to fast devices' data."""
        weight = lesson.examples / max(fit.share, LEAST_SHARE)
        return Update(difference(fit.weights, start), weight, weight)


@dataclass(frozen=True)
class Normalised(Weighted):
    """Each update is divided by its number of steps, and their mean multiplied by the mean number."""

    plain_mean = False

    def divisor(self, weight: float, examples: float) -> float:
        return examples**2 / weight

    def _weigh(self, lesson: Lesson, start: Weights, fit: Fit) -> Update:
        steps = effective_steps(fit.steps, lesson.momentum)
        return Update(difference(fit.weights, start), lesson.examples / steps, lesson.examples * steps)


@dataclass(frozen=True)
class Fair(Weighted):
    """A device weighs more the higher its loss, to the power `q`."""

    plain_mean = False

    q: float = 1

    def _weigh(self, lesson: Lesson, start: Weights, fit: Fit) -> Update:
        usual, loss = super()._weigh(lesson, start, fit), np.float64(max(lesson.loss(start), 1e-10))
        trained = (tensor for name, tensor in usual.change.items() if name not in lesson.statistics)
        curvature = sum(norm(tensor.ravel()) ** 2 for tensor in trained) / lesson.rate
        with np.errstate(over="ignore"):
            factor = usual.factor * float(loss**self.q)
        return Update(usual.change, factor, factor * float(1 + self.q * curvature / loss))


@dataclass(frozen=True)
class Corrected(Weighted):
    """The second slot is the fleet's mean gradient. The device's own is swapped for it in each step."""

    plain_mean = False

    lineage: str = ""
    """Changes whenever the coordinator starts its mean again from zero."""

    @property
    def slots(self) -> int:
        return 2

    @property
    def terms(self) -> LocalTerms:
        return LocalTerms(corrected=True)

    def run(self, lesson: Lesson, models: Sequence[Weights], train: Train) -> Outcome:
        start, fleet = models
        own = lesson.recall("control", start, self.lineage) or zeros_like(start)
        fit = train(start, Bend(correction=difference(fleet, own)))
        update = self._weigh(lesson, start, fit)
        distance = effective_steps(fit.steps, lesson.momentum) * lesson.rate
        shift = blend((-1 / distance, update.change), (-1, fleet))
        shift |= zeros_like({name: shift[name] for name in lesson.statistics})
        keep = partial(lesson.keep, "control", blend((1, own), (1, shift)), self.lineage)
        return Outcome({0: update, 1: Update(shift, 1, 1)}, fit.loss, keep)


@dataclass(frozen=True)
class Clustered(Weighted):
    """The device trains the model that suits it best, and sends zeros for the others."""

    plain_mean = False

    clusters: int = 2

    def __post_init__(self) -> None:
        require(2 <= self.clusters <= MAX_CLUSTERS, f"`clusters` must be from 2 to {MAX_CLUSTERS}.")

    @property
    def slots(self) -> int:
        return self.clusters

    def choose(self, lesson: Lesson, models: Sequence[Weights]) -> int:
        """Ties go by chance, which is what sets equal models apart."""
        losses = np.nan_to_num([lesson.loss(model) for model in models], nan=math.inf)
        return int(lesson.random.choice(np.flatnonzero(losses == losses.min())))


LocalRule = Weighted | Normalised | Fair | Corrected | Clustered
tag_union(LocalRule)


def effective_steps(steps: int, momentum: float) -> float:
    """How many times a constant gradient is applied in all, as momentum builds up."""
    return (steps - momentum * (1 - momentum**steps) / (1 - momentum)) / (1 - momentum)
