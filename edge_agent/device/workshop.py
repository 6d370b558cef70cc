"""Does a round's work on local data, away from the thread that runs the protocol."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from edge_agent.core.compression.download import weights_from_bytes
from edge_agent.core.compression.layout import Segments
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.blobs import Blob, Download
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.work import Comparison, Evaluation, OnPlan, Training
from edge_agent.core.segments import comparison_segments, evaluation_segments, training_segments
from edge_agent.data import Datasets, Part
from edge_agent.device.conditions import Conditions
from edge_agent.device.consent import check_memory, check_time
from edge_agent.training.inference import InferenceModel
from edge_agent.training.trainer import Trainer

Runner = Callable[[Callable[[], Any]], Future[Any]]
"""Starts a piece of work. Pieces must run one at a time."""


def run_at_once(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class Bench:
    """Keeps the latest trainer, since building one costs more than a small round. Devices may share it."""

    def __init__(self, *, threads: int = 1) -> None:
        self._threads = threads
        self._latest: tuple[Blob, Trainer] | None = None

    def trainer_for(self, download: Download, approve: Callable[[Plan], None]) -> Trainer:
        if (latest := self._latest) is None or latest[0] != download.blob:
            self._latest = latest = None
            try:
                plan = Plan.from_bytes(download.content())
            except EdgefedError as error:
                raise SitOut(Reason.BAD_PLAN, str(error)) from error
            approve(plan)
            self._latest = latest = (download.blob, Trainer(plan, threads=self._threads))
        return latest[1]

    def clear(self) -> None:
        self._latest = None


@dataclass(frozen=True)
class Workshop:
    datasets: Datasets
    policy: Policy
    conditions: Conditions
    bench: Bench
    runner: Runner
    on_model: Callable[[str, Plan, Weights], None] = lambda *_: None
    """Sees each global model that arrives, with its task's name."""


class Job:
    """One round's work. `result` gives what the device contributes."""

    def __init__(
        self, workshop: Workshop, terms: Terms, downloads: Mapping[Blob, Download], *, seed: int
    ) -> None:
        self._workshop, self._terms, self._downloads, self._seed = workshop, terms, downloads, seed
        self._cancelled = threading.Event()
        self.result: Future[Segments] = workshop.runner(self._run)

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self) -> Segments:
        self._began = time.monotonic()
        self._checkpoint()
        match work := self._terms.work:
            case Training():
                return self._train(work)
            case Evaluation():
                return self._evaluate(work)
            case Comparison():
                return self._compare(work)

    def _train(self, work: Training) -> Segments:
        trainer, weights = self._trainer(work)
        examples = self._workshop.datasets.load(work.data, input_shape=trainer.plan.input_shape)
        loss = trainer.fit(
            examples.x,
            examples.y,
            epochs=work.epochs,
            learning_rate=work.learning_rate,
            seed=self._seed,
            checkpoint=self._checkpoint,
        )
        return training_segments(weights, trainer.weights(), examples=len(examples.y), loss=loss)

    def _evaluate(self, work: Evaluation) -> Segments:
        trainer, _ = self._trainer(work)
        examples = self._workshop.datasets.load(
            work.data, input_shape=trainer.plan.input_shape, part="holdout"
        )
        score = trainer.evaluate(examples.x, examples.y, checkpoint=self._checkpoint)
        return evaluation_segments(score.examples, score.loss, score.accuracy or 0)

    def _compare(self, work: Comparison) -> Segments:
        part: Part = "holdout" if work.data.holdout else "train"
        scores = []
        for edition in (work.current, work.candidate):
            self._require_room(3 * edition.blob.inflated_size)
            model = InferenceModel(self._downloads[edition.blob].content(), edition.interface)
            examples = self._workshop.datasets.load(
                work.data, input_shape=edition.interface.example_shape, part=part
            )
            scores.append(model.evaluate(examples.x, examples.y, loss=work.loss, checkpoint=self._checkpoint))
        losses, accuracies = [score.loss for score in scores], [score.accuracy or 0 for score in scores]
        return comparison_segments(scores[0].examples, losses, accuracies)

    def _trainer(self, work: OnPlan) -> tuple[Trainer, Weights]:
        trainer = self._workshop.bench.trainer_for(
            self._downloads[work.plan], lambda plan: self._require_room(plan.memory_bytes)
        )
        weights = weights_from_bytes(self._downloads[work.weights].content(), trainer.plan.shapes)
        self._workshop.on_model(self._terms.name, trainer.plan, weights)
        trainer.set_weights(weights)
        return trainer, weights

    def _require_room(self, memory_bytes: int) -> None:
        check_memory(memory_bytes, self._workshop.policy)
        disk_bytes = sum(blob.inflated_size for blob in self._downloads)
        self._workshop.conditions.require_room(memory_bytes=memory_bytes, disk_bytes=disk_bytes)

    def _checkpoint(self) -> None:
        self._workshop.conditions.checkpoint(self._cancelled)
        if self._cancelled.is_set():
            raise SitOut(Reason.NOT_ELIGIBLE, "The work was called off.")
        check_time(time.monotonic() - self._began, self._workshop.policy)
