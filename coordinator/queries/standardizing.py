"""Before a task that asks for it: the fleet's mean and deviation of each feature, folded into the model."""

import logging
import time
from dataclasses import replace
from typing import Any

from coordinator.fleet.signatory import Signatory
from coordinator.rounds.noisy_sum import noisy_total
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.task_job import TaskJob
from coordinator.store.store import Store
from coordinator.store.tables import TaskRow
from coordinator.task import Task
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.masking.graph import MAX_COMPLETE
from edge_agent.core.protocol.work import Standardizing
from edge_agent.core.queries import Inquiry, Query
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)


class StandardizingJob(TaskJob):
    def __init__(
        self, row: TaskRow, task: Task, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        # The means serve every round, so they come from more devices than one round has.
        self._enrolled = enrolled = store.devices.count_with(task.cohort.labels)
        devices = max(
            task.cohort.min_devices, min(enrolled, max(task.cohort.devices_per_round, MAX_COMPLETE))
        )
        cohort = replace(task.cohort, devices_per_round=devices)
        super().__init__(row, store, signatory, entropy, cohort=cohort, privacy=task.privacy)
        self._task = task

    def review(self, now: float) -> None:
        answered = self.sat_out.get(Reason.ALREADY_ANSWERED, 0)
        if answered and self._enrolled - answered < self.cohort.min_devices:
            self._pause("its means were lost, and devices give them only once; cancel it and submit it again")

    def play(self, round_: Round) -> Script[None]:
        inquiry = Inquiry(
            Query(kind="moments", columns=self._task.data.features),
            noised=False,
            asked_at=time.time(),
            seed=b"",
        )
        question = inquiry.question
        assert question
        sums = self._sums(
            round_,
            Standardizing(self._task.data, question),
            [],
            task=self.id,
            name=self.name,
            number=1,
            privacy=self._privacy,
        )
        try:
            yield from sums.work("means and variances")
            total = yield from noisy_total(sums, question.measures, self._entropy)
        except (TooFew, BadSum) as problem:
            log.warning("%s lost a round: %s.", self.name, problem)
            round_.abandon()
            return
        inquiry.conclude(total.counts, total.deviations, total.devices)
        self._fold_in(inquiry.result())

    def _fold_in(self, result: dict[str, Any]) -> None:
        # A feature that is missing everywhere or never varies is left as it is.
        means, scales = (
            tuple(value or usual for value in result[key])
            for key, usual in (("means", 0.0), ("deviations", 1.0))
        )
        task = replace(self._task, data=replace(self._task.data, mean=means, scale=scales))
        compiled = task.compile(self._tasks.model(self.id))
        self._tasks.replace_model(self.id, task, model=compiled.model, plan=compiled.plan)
        self.done = True
