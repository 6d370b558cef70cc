"""Does a round's work on local data, away from the thread that runs the protocol."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from edge_agent.core.compression.download import weights_from_bytes
from edge_agent.core.compression.layout import Segments
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.blobs import Blob, Download
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.segments import training_segments
from edge_agent.data import Datasets
from edge_agent.device.conditions import Conditions
from edge_agent.device.consent import check_memory, check_time
from edge_agent.training.trainer import Trainer

Runner = Callable[[Callable[[], Segments]], Future[Segments]]
"""Starts a piece of work. Pieces must run one at a time."""


def run_at_once(work: Callable[[], Segments]) -> Future[Segments]:
    future: Future[Segments] = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class Bench:
    """Keeps the latest trainer, since building one costs more than a small round. Devices may share it."""

    def __init__(self, *, threads: int = 1) -> None:
        self._threads = threads
        self._latest: tuple[Blob, Plan, Trainer] | None = None

    def trainer_for(self, download: Download, approve: Callable[[Plan], None]) -> tuple[Plan, Trainer]:
        if (latest := self._latest) is None or latest[0] != download.blob:
            self._latest = latest = None
            try:
                plan = Plan.from_bytes(download.content())
            except EdgefedError as error:
                raise SitOut(Reason.BAD_PLAN, str(error)) from error
            approve(plan)
            self._latest = latest = (download.blob, plan, Trainer(plan, threads=self._threads))
        return latest[1:]

    def clear(self) -> None:
        self._latest = None


@dataclass(frozen=True)
class Job:
    result: Future[Segments]
    cancelled: threading.Event


@dataclass(frozen=True)
class Workshop:
    datasets: Datasets
    policy: Policy
    conditions: Conditions
    bench: Bench
    runner: Runner
    on_model: Callable[[str, Plan, Weights], None] = lambda *_: None
    """Sees each global model that arrives, with its task's name."""

    def start(self, terms: Terms, plan: Download, weights: Download, *, seed: int) -> Job:
        cancelled = threading.Event()
        return Job(self.runner(lambda: self._train(terms, plan, weights, seed, cancelled)), cancelled)

    def _train(
        self,
        terms: Terms,
        packed_plan: Download,
        packed_weights: Download,
        seed: int,
        cancelled: threading.Event,
    ) -> Segments:
        began, work = time.monotonic(), terms.work

        def checkpoint() -> None:
            self.conditions.checkpoint(cancelled)
            if cancelled.is_set():
                raise SitOut(Reason.NOT_ELIGIBLE, "The work was called off.")
            check_time(time.monotonic() - began, self.policy)

        checkpoint()
        plan, trainer = self.bench.trainer_for(packed_plan, self._approve)
        weights = weights_from_bytes(packed_weights.content(), plan.shapes)
        self.on_model(terms.name, plan, weights)
        examples = self.datasets.load(work.data, input_shape=plan.input_shape)
        trainer.set_weights(weights)
        loss = trainer.fit(
            examples.x,
            examples.y,
            epochs=work.epochs,
            learning_rate=work.learning_rate,
            seed=seed,
            checkpoint=checkpoint,
        )
        return training_segments(weights, trainer.weights(), examples=len(examples.y), loss=loss)

    def _approve(self, plan: Plan) -> None:
        check_memory(plan.memory_bytes, self.policy)
        self.conditions.require_room(memory_bytes=plan.memory_bytes, disk_bytes=4 * plan.parameters)
