"""The kinds of work that a round can ask of a device."""

from dataclasses import dataclass, field
from typing import ClassVar

from edge_agent.core.compression.projections import Projection
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.learning.personal import Personalization, Shared
from edge_agent.core.learning.rules import LocalRule, Weighted
from edge_agent.core.losses import Loss
from edge_agent.core.privacy.clipping import Clipping
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.offers import Edition
from edge_agent.core.queries import Query, Question
from edge_agent.core.records import tag_union
from edge_agent.core.settings import require


@dataclass(frozen=True)
class Step:
    """The difference that leads on from the snapshot whose digest starts with `base`."""

    base: bytes
    difference: Blob


@dataclass(frozen=True)
class ModelSource:
    digest: bytes
    whole: Blob
    steps: tuple[Step, ...] = ()
    """Newest first. Each leads to the base of the one before, and the first to this model."""

    def route(self, held: bytes | None) -> tuple[Blob, ...]:
        """What a device that holds that snapshot must download, in the order to apply it."""
        if held == self.digest:
            return ()
        for count, step in enumerate(self.steps, 1):
            if held and held.startswith(step.base):
                return tuple(step.difference for step in reversed(self.steps[:count]))
        return (self.whole,)


@dataclass(frozen=True)
class Method:
    """How a device learns."""

    epochs: int
    learning_rate: float
    seconds: float
    """From the invitation. Training then stops, and what it has come to is sent."""
    momentum: float = 0
    rule: LocalRule = field(default_factory=Weighted)
    personalization: Personalization = field(default_factory=Shared)


@dataclass(frozen=True)
class _OnData:
    kind: ClassVar[str]
    shares: ClassVar[str]
    """What leaves the device, in its owner's words."""
    single_answer: ClassVar[bool] = True
    """Two noiseless sums of the same answers, over different devices, would single out those in between."""

    data: DataSpec

    @property
    def blobs(self) -> tuple[Blob, ...]:
        """All that any device might download."""
        return ()

    def needs(self, held: bytes | None) -> tuple[Blob, ...]:
        return self.blobs


@dataclass(frozen=True)
class OnPlan(_OnData):
    plan: Blob
    model: ModelSource
    loss_bound: float
    """Under noise, a device reports no higher loss than this."""
    method: Method

    def __post_init__(self) -> None:
        require(self.loss_bound > 0, "an impossible bound on the loss")

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return self.plan, self.model.whole, *(step.difference for step in self.model.steps)

    def needs(self, held: bytes | None) -> tuple[Blob, ...]:
        return self.plan, *self.model.route(held)


@dataclass(frozen=True)
class Evaluation(OnPlan):
    """Scores a task's model on held-out rows."""

    kind, shares = "evaluation", "scores"


@dataclass(frozen=True)
class Training(OnPlan):
    kind, shares, single_answer = "training", "update and loss", False
    projections: tuple[Projection, ...]
    clipping: Clipping | None = None
    """Under noise, where there is one projection."""
    adaptive: bool = False
    """Whether the device also says if its update was within the clip."""


@dataclass(frozen=True)
class Comparison(_OnData):
    """Scores a release's model and the one that it would replace, without installing either."""

    kind, shares = "comparison", "scores"
    current: Edition
    candidate: Edition
    loss: Loss
    ignored_label: int | None = None

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return self.current.blob, self.candidate.blob


@dataclass(frozen=True)
class Answering(_OnData):
    kind, shares = "query", "counts"
    question: Question


@dataclass(frozen=True)
class Standardizing(Answering):
    """Finds just the mean and deviation of a task's features, which tells no more than training does."""

    kind, shares = "standardizing", "sums of each feature and its square"

    def __post_init__(self) -> None:
        require(
            self.question.query == Query(kind="moments", columns=self.data.features), "a query in disguise"
        )


Work = Training | Evaluation | Comparison | Answering | Standardizing
tag_union(Work)
