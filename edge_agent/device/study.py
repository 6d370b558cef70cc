"""A round's work on a task's model: training it, or scoring it on held-out rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.compression.projections import Projection, TopK
from edge_agent.core.learning.lesson import UNBENT
from edge_agent.core.learning.personal import PERSONAL
from edge_agent.core.learning.rules import Outcome
from edge_agent.core.plan import Tensor, Weights
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.work import Training
from edge_agent.core.randomness import Entropy
from edge_agent.core.segments import Contribution, require_finite, training_contribution
from edge_agent.device.lesson import LocalLesson
from edge_agent.device.workshop import Workshop


class Study:
    def __init__(self, terms: Terms, workshop: Workshop, lesson: LocalLesson, models: list[Weights]) -> None:
        self._terms, self._workshop, self._trainer = terms, workshop, lesson.trainer
        self._rule, self._personalization = lesson.method.rule, lesson.method.personalization
        self._models, self._lesson, self.plan = models, lesson, lesson.trainer.plan

    def train(self, work: Training) -> Contribution:
        outcome, task, keepsakes = self._run(), self._terms.task, self._workshop.keepsakes
        changes = self._changes(outcome, work.projections)
        carrying = [index for index, each in enumerate(work.projections) if isinstance(each, TopK)]
        carried = keepsakes.get(task, "residual") if carrying else None
        for index, residual in zip(carrying, carried or [], strict=False):
            changes[index] = changes[index] + residual
        projected = [each.apply(change) for each, change in zip(work.projections, changes, strict=True)]
        residuals = [changes[index] - projected[index] for index in carrying]

        def on_sent() -> None:
            outcome.on_sent()
            if residuals:
                keepsakes.put(task, "residual", list(residuals))

        contribution = training_contribution(
            projected,
            work.projections,
            outcome,
            self._rule,
            self.plan,
            examples=self._lesson.examples,
        )
        return replace(contribution, on_sent=on_sent)

    def private_measures(self, work: Training) -> dict[str, Measure]:
        """Tried on zeros: a projection that failed only on a real update would tell that there is one."""
        (projection,), (zeros,) = work.projections, self._changes(Outcome({}, 0), work.projections)
        return learning.training_measures(projection.apply(zeros).size, adaptive=work.adaptive)

    def train_privately(self, work: Training, entropy: Entropy) -> learning.Counts:
        assert work.clipping
        outcome = self._run()
        (projection,), (change,) = work.projections, self._changes(outcome, work.projections)
        require_finite(change, outcome.loss)
        return learning.training_counts(
            projection.apply(change),
            outcome.loss / work.loss_bound,
            work.clipping,
            entropy,
            adaptive=work.adaptive,
        )

    def score(self) -> tuple[int, float, float]:
        """The rows, loss and accuracy of the model that this device predicts with, made now if need be."""
        lesson, personalization = self._lesson, self._personalization
        shared = self._models[self._rule.choose(lesson, self._models)]
        if lesson.untrained or (personalization.remembers and not lesson.recall(PERSONAL, shared)):
            personalization.train(lesson, shared, UNBENT)
            lesson.keep_local_weights()
        self._offer(weights := personalization.model(lesson, shared))
        result = lesson.score_held_out(weights)
        return result.examples, result.loss, result.accuracy or 0

    def _run(self) -> Outcome:
        lesson, personalization = self._lesson, self._personalization
        outcome = self._rule.run(lesson, self._models, partial(personalization.train, lesson))
        lesson.keep_local_weights()
        if self._workshop.on_model:
            self._offer(personalization.model(lesson, self._models[next(iter(outcome.updates))]))
        return outcome

    def _offer(self, weights: Weights) -> None:
        """To the application, for its predictions."""
        local = self._trainer.local_weights()
        if self._workshop.on_model and all(np.isfinite(each).all() for each in (weights | local).values()):
            values = {name: Tensor.of(tensor) for name, tensor in local.items()}
            self._workshop.on_model(self._terms.name, replace(self.plan, local_values=values), weights)

    def _changes(self, outcome: Outcome, projections: Sequence[Projection]) -> list[Floats]:
        """For each projection, its tensors end to end. Their places count on from slot to slot."""
        tensors = [
            outcome.updates[slot].change[name].ravel()
            if slot in outcome.updates
            else np.zeros(tensor.size, np.float32)
            for slot, model in enumerate(self._models)
            for name, tensor in model.items()
        ]
        parts = ([tensors[place] for place in each.tensors] for each in projections)
        return [part[0] if len(part) == 1 else np.concatenate(part) for part in parts]
