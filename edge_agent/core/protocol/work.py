"""The kinds of work that a round can ask of a device."""

from dataclasses import dataclass
from typing import ClassVar

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.offers import Edition
from edge_agent.core.records import tag_union
from edge_agent.core.scoring import Loss


@dataclass(frozen=True)
class _OnData:
    kind: ClassVar[str]
    shares: ClassVar[str]
    """What leaves the device, in its owner's words."""
    single_answer: ClassVar[bool] = True
    """Two noiseless sums of the same answers, over different devices, would single out those in between."""

    data: DataSpec


@dataclass(frozen=True)
class OnPlan(_OnData):
    plan: Blob
    weights: Blob

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return self.plan, self.weights


@dataclass(frozen=True)
class Evaluation(OnPlan):
    """Scores a task's model on held-out rows."""

    kind, shares = "evaluation", "scores and example count"


@dataclass(frozen=True)
class Training(OnPlan):
    kind, shares, single_answer = "training", "update, loss and example count", False
    epochs: int
    learning_rate: float


@dataclass(frozen=True)
class Comparison(_OnData):
    """Scores a release's model and the one that it would replace, without installing either."""

    kind, shares = "comparison", "scores and example count"
    current: Edition
    candidate: Edition
    loss: Loss

    @property
    def blobs(self) -> tuple[Blob, ...]:
        return self.current.blob, self.candidate.blob


Work = Training | Evaluation | Comparison
tag_union(Work)
