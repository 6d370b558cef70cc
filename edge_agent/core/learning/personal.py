"""Personal models. Each class is a `name` of [personalization], and its fields are that table's keys."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from edge_agent.core.learning.lesson import Bend, Fit, Lesson, blend
from edge_agent.core.plan import LocalTerms, Weights
from edge_agent.core.records import tag_union
from edge_agent.core.settings import require, require_range

PERSONAL = "personal model"


@dataclass(frozen=True)
class Shared:
    """No personalisation: every device uses the fleet's model."""

    keeps_local: ClassVar[Literal["head", "norms"] | None] = None
    terms: ClassVar[LocalTerms] = LocalTerms()
    own_steps: ClassVar[bool] = False
    """Whether it takes the steps itself, which leaves no room for a strategy's terms or for momentum."""
    remembers: ClassVar[bool] = False

    def train(self, lesson: Lesson, start: Weights, bend: Bend) -> Fit:
        """Gives the fleet's part, and keeps the device's own."""
        return lesson.fit(start, bend)

    def model(self, lesson: Lesson, shared: Weights) -> Weights:
        """What the device predicts with."""
        return shared


@dataclass(frozen=True)
class FineTune(Shared):
    """The fleet's model, trained a little further on the device."""

    epochs: int = 1
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        require_range(self, 1, 1_000_000, "epochs")
        require(
            self.learning_rate is None or 0 < self.learning_rate < 1e30, "`learning_rate` must be above 0."
        )

    def model(self, lesson: Lesson, shared: Weights) -> Weights:
        return lesson.fit(shared, epochs=self.epochs, rate=self.learning_rate).weights


@dataclass(frozen=True)
class FedPer(Shared):
    """Arivazhagan et al. (2019): the last layer stays on the device."""

    keeps_local = "head"


@dataclass(frozen=True)
class FedRep(Shared):
    """Collins et al. (2021): the device's own last layer trains first, and then the rest under it."""

    keeps_local, terms = "head", LocalTerms(in_turns=True)

    head_epochs: int = 3

    def __post_init__(self) -> None:
        require_range(self, 1, 1_000_000, "head_epochs")

    def train(self, lesson: Lesson, start: Weights, bend: Bend) -> Fit:
        lesson.fit(start, epochs=self.head_epochs, only="local")
        return lesson.fit(start, bend, only="shared")


@dataclass(frozen=True)
class FedBn(Shared):
    """Li et al. (2021): BatchNorm layers stay on the device."""

    keeps_local = "norms"


@dataclass(frozen=True)
class Ditto(Shared):
    """Li et al. (2021): a whole model of the device's own, pulled towards the fleet's."""

    terms, remembers = LocalTerms(pulled=True), True

    pull: float = 0.1

    def __post_init__(self) -> None:
        require_range(self, 0, 1000, "pull")

    def train(self, lesson: Lesson, start: Weights, bend: Bend) -> Fit:
        fit = lesson.fit(start, bend)
        lesson.keep(PERSONAL, lesson.fit(self.model(lesson, start), Bend(self.pull, start)).weights)
        return fit

    def model(self, lesson: Lesson, shared: Weights) -> Weights:
        return lesson.recall(PERSONAL, shared) or shared


@dataclass(frozen=True)
class Mixture(Shared):
    """APFL (Deng et al. 2020): `alpha` of a model of the device's own, and the rest of the fleet's."""

    own_steps = remembers = True

    alpha: float = 0.5

    def __post_init__(self) -> None:
        require_range(self, 0, 1, "alpha")

    def train(self, lesson: Lesson, start: Weights, bend: Bend) -> Fit:
        shared, own = start, lesson.recall(PERSONAL, start) or start
        for rows in lesson.batches():
            own = blend((1, own), (self.alpha, lesson.step(self._mix(own, shared), rows, lesson.rate)))
            shared = blend((1, shared), (1, lesson.step(shared, rows, lesson.rate)))
        fit = lesson.conclude(shared)
        lesson.keep(PERSONAL, own)
        return fit

    def model(self, lesson: Lesson, shared: Weights) -> Weights:
        return self._mix(lesson.recall(PERSONAL, shared) or shared, shared)

    def _mix(self, own: Weights, shared: Weights) -> Weights:
        return blend((self.alpha, own), (1 - self.alpha, shared))


@dataclass(frozen=True)
class PerFedAvg(FineTune):
    """Fallah et al. (2020), first order: the fleet's model learns to be good after the device's own step."""

    own_steps = True

    def train(self, lesson: Lesson, start: Weights, bend: Bend) -> Fit:
        weights = start
        for rows in lesson.batches():
            other_rows = lesson.random.choice(lesson.examples, len(rows), replace=False)
            adapted = blend(
                (1, weights), (1, lesson.step(weights, other_rows, self.learning_rate or lesson.rate))
            )
            change = lesson.step(adapted, rows, lesson.rate)
            weights = blend((1, weights), (1, change))
            weights |= {name: adapted[name] + change[name] for name in lesson.statistics}
        return lesson.conclude(weights)


Personalization = Shared | FineTune | FedPer | FedRep | FedBn | Ditto | Mixture | PerFedAvg
tag_union(Personalization)

PERSONALIZATIONS: dict[str, type[Shared]] = {
    "none": Shared,
    "finetune": FineTune,
    "fedper": FedPer,
    "fedrep": FedRep,
    "fedbn": FedBn,
    "ditto": Ditto,
    "mixture": Mixture,
    "per_fedavg": PerFedAvg,
}
