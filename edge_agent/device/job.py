"""One round's work on local data, away from the thread that runs the protocol."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

import numpy as np

from edge_agent.core.compression.snapshot import Snapshot
from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.interface import joined_shape
from edge_agent.core.plan import Plan
from edge_agent.core.policy import MEGABYTE
from edge_agent.core.privacy import learning
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.protocol.blobs import Blob, Download
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.offers import Edition
from edge_agent.core.protocol.work import Answering, Comparison, Evaluation, OnPlan, Training
from edge_agent.core.queries import unreadable_answer
from edge_agent.core.randomness import Entropy, random_integer
from edge_agent.core.segments import (
    Contribution,
    comparison_segments,
    evaluation_segments,
)
from edge_agent.data import Part
from edge_agent.data.examples import takes_features_first
from edge_agent.data.limits import DATASET_ALLOWANCE
from edge_agent.data.scan import answer_from
from edge_agent.device.consent import check_memory, check_time
from edge_agent.device.lesson import LocalLesson
from edge_agent.device.memories import Memories
from edge_agent.device.study import Study
from edge_agent.device.workshop import Workshop
from edge_agent.training.examples import Targets
from edge_agent.training.inference import InferenceModel

# Whether any other fault arises can depend on the rows, so under noise even sitting out would say something.
_HARMLESS = {Reason.NOT_ELIGIBLE, Reason.NO_DATASET, Reason.MISSING_COLUMN}


class Job:
    """`result` gives what the device contributes."""

    def __init__(
        self,
        workshop: Workshop,
        terms: Terms,
        downloads: Mapping[Blob, Download],
        held: Snapshot | None,
        entropy: Entropy,
        *,
        after: float,
    ) -> None:
        """`after` is how many seconds of the round the downloads took."""
        self.resets: list[str] = []
        self._head_start = after
        self.concealed: SitOut | None = None
        """The fault, if any, in whose place the device sends zeros and noise."""
        self._workshop, self._terms, self._entropy = workshop, terms, entropy
        self._downloads, self._held = downloads, held
        self._cancelled = threading.Event()
        self.result: Future[Contribution] = workshop.runner(self._run)

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self) -> Contribution:
        self._began = time.monotonic()
        self._workshop.stopwatch.start()
        self._checkpoint()
        DATASET_ALLOWANCE.set(self._workshop.policy.max_memory_mb * MEGABYTE)
        match work := self._terms.work:
            case Training():
                return self._train(work)
            case Evaluation():
                return self._evaluate(work)
            case Comparison():
                return self._compare(work)
            case Answering():
                return self._answer(work)

    def _answer(self, work: Answering) -> Contribution:
        question, data = work.question, work.data
        if question.noised != bool(self._terms.noise):
            raise BadMessage("a question whose bounds don't match its noise")
        counts = partial(
            answer_from,
            self._workshop.data_folder,
            data.name,
            question,
            self._entropy,
            self._checkpoint,
            columns=data.columns,
        )
        if question.query.unit == "row":  # A site that sent zeros for all its rows would hide from no one.
            return Contribution(counts(), question.measures)
        contribution = self._whatever_the_data(counts, question.measures)
        return (
            Contribution(unreadable_answer(question), question.measures) if self.concealed else contribution
        )

    def _train(self, work: Training) -> Contribution:
        study = self._study(work)
        if not self._terms.noise:
            return study.train(work)
        if not work.clipping:
            raise BadMessage("noise with no clip")
        counts = partial(study.train_privately, work, self._entropy)
        return self._whatever_the_data(counts, study.private_measures(work), study.plan)

    def _evaluate(self, work: Evaluation) -> Contribution:
        study = self._study(work)
        if not self._terms.noise:
            return evaluation_segments(*study.score(), self._entropy)

        def counts() -> learning.Counts:
            _, loss, accuracy = study.score()
            return learning.evaluation_counts(
                loss / work.loss_bound if loss < work.loss_bound else 1, accuracy
            )

        return self._whatever_the_data(counts, learning.EVALUATION_MEASURES, study.plan)

    def _compare(self, work: Comparison) -> Contribution:
        examples, *current = self._score(work, work.current)
        try:
            _, *candidate = self._score(work, work.candidate)
        except SitOut as fault:
            if fault.reason not in (Reason.BAD_PLAN, Reason.WRONG_SHAPE, Reason.BAD_LABELS):
                raise
            candidate = [math.inf, 0]  # The current model ran on these rows, so the fault is the candidate's.
        return comparison_segments(examples, *zip(current, candidate, strict=True))

    def _score(self, work: Comparison, edition: Edition) -> tuple[int, float, float]:
        self._require_room(3 * edition.blob.inflated_size)
        model = InferenceModel(self._downloads[edition.blob].content(), edition.interface)
        part: Part = "holdout" if work.data.holdout else "train"
        examples = self._workshop.datasets.load(
            work.data, input_shape=joined_shape(edition.interface.features(work.loss)), part=part
        )
        result = model.evaluate(
            examples.x,
            examples.y,
            loss=work.loss,
            ignored_label=work.ignored_label,
            checkpoint=self._checkpoint,
        )
        return result.examples, result.loss, result.accuracy or 0

    def _whatever_the_data(
        self, counts: Callable[[], learning.Counts], measures: Mapping[str, Measure], plan: Plan | None = None
    ) -> Contribution:
        try:
            return Contribution(counts(), measures)
        except Exception as error:
            fault = error if isinstance(error, SitOut) else SitOut(Reason.DEVICE_ERROR, f"{error!r:.500}")
            if fault.reason in _HARMLESS or not self._terms.noise:
                raise
        self._checkpoint()  # The owner's limit on time is no secret: the coordinator has a clock.
        if plan:
            self._require_shapes(plan)
        self.concealed = fault
        return Contribution(
            {name: np.zeros(each.size, np.int64) for name, each in measures.items()}, measures
        )

    def _require_shapes(self, plan: Plan) -> None:
        """A wrong shape is told, so it is checked where no bad value can fail first and hide it."""
        data = self._terms.work.data
        DATASET_ALLOWANCE.set(self._workshop.policy.max_memory_mb * MEGABYTE)  # Whatever the plan's size.
        try:
            if rows := self._workshop.datasets.arrays(data.name):  # The task itself gives a table's shape.
                takes_features_first(rows, data, plan.input_shape)
                Targets(plan.scoring, np.zeros((0, *rows.y.shape[1:])), 0)
        except SitOut as fault:
            if fault.reason == Reason.WRONG_SHAPE:
                raise

    def _study(self, work: OnPlan) -> Study:
        workshop, held = self._workshop, self._held
        trainer = workshop.bench.trainer_for(self._downloads[work.plan], self._room_for)
        if not workshop.keepsakes.get(self._terms.task, "plan"):
            workshop.keepsakes.put(
                self._terms.task, "plan", [np.frombuffer(self._downloads[work.plan].content(), np.uint8)]
            )
        DATASET_ALLOWANCE.set(workshop.policy.max_memory_mb * MEGABYTE - trainer.memory_bytes)
        route = [self._downloads[blob] for blob in work.model.route(held.digest if held else None)]
        workshop.hold_model(self._terms.task, None)  # If it proves damaged, the next round starts afresh.
        snapshot = workshop.bench.snapshot_for(work.model, held, route)
        workshop.hold_model(self._terms.task, snapshot)
        lesson = LocalLesson(
            trainer,
            work.method,
            Memories(workshop.personal, f"{self._terms.name} on {work.data.name}", self.resets.append),
            load=partial(workshop.datasets.load, work.data, input_shape=trainer.plan.input_shape),
            seed=random_integer(self._entropy),
            checkpoint=self._checkpoint,
            out_of_time=lambda: self._head_start + workshop.stopwatch.after_step() >= work.method.seconds,
        )
        return Study(
            self._terms, workshop, lesson, snapshot.models(trainer.plan.shapes, work.method.rule.slots)
        )

    def _room_for(self, plan: Plan) -> int:
        """With too little for whole batches, a trainer takes them in slices."""
        with suppress(SitOut):
            self._require_room(plan.memory_bytes)
            return plan.memory_bytes
        self._require_room(plan.least_memory_bytes)
        return plan.least_memory_bytes

    def _require_room(self, memory_bytes: int) -> None:
        check_memory(memory_bytes, self._workshop.policy)
        disk_bytes = sum(blob.inflated_size for blob in self._downloads)
        self._workshop.conditions.require_room(memory_bytes=memory_bytes, disk_bytes=disk_bytes)

    def _checkpoint(self) -> None:
        self._workshop.conditions.checkpoint(self._cancelled)
        if self._cancelled.is_set():
            raise SitOut(Reason.NOT_ELIGIBLE, "The work was called off.")
        check_time(time.monotonic() - self._began, self._workshop.policy)
