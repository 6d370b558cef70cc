"""Keeps a job going for each running task in the store, and tells the store what each waits for."""

import logging

from coordinator.fleet.signatory import Signatory
from coordinator.queries.job import QueryJob
from coordinator.queries.standardizing import StandardizingJob
from coordinator.query_task import QueryTask
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.task_job import TaskJob
from coordinator.rounds.training import TrainingJob
from coordinator.store.outage import Outage
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from coordinator.store.tasks import settings_of
from edge_agent.core.errors import EdgefedError
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)


class TaskBoard:
    def __init__(self, store: Store, scheduler: Scheduler, signatory: Signatory, entropy: Entropy) -> None:
        self._store, self._tasks = store, store.tasks
        self._scheduler, self._signatory, self._entropy = scheduler, signatory, entropy
        self._jobs: dict[str, TaskJob] = {}

    def sync(self, now: float) -> None:
        rows = {row.id: row for row in self._tasks.running()}
        for task_id in [task_id for task_id, job in self._jobs.items() if job.done or task_id not in rows]:
            job = self._jobs.pop(task_id)
            self._scheduler.remove(job)
            self._tasks.change(task_id, while_in=list(State), sat_out=job.sat_out)
        for row in rows.values():
            self._follow(row, now)

    def _job_for(self, row: TaskRow) -> TaskJob:
        task, rest = settings_of(row), (self._store, self._signatory, self._entropy)
        if isinstance(task, QueryTask):
            return QueryJob(row, task, *rest)
        if task.training.standardize and not task.data.mean:
            return StandardizingJob(row, task, *rest)
        return TrainingJob(row, task, *rest)

    def _follow(self, row: TaskRow, now: float) -> None:
        if not (job := self._jobs.get(row.id)):
            try:
                job = self._jobs[row.id] = self._job_for(row)
            except (EdgefedError, OSError) as error:  # One task's damaged files mustn't stop the others.
                self._tasks.change(row.id, while_in=[State.RUNNING], state=State.PAUSED, detail=str(error))
                return
            self._scheduler.add(job)
        job.rounds = row.rounds
        try:
            job.review(now)
        except Outage:
            raise
        except Exception as error:  # A query concludes here, from totals that devices can fill with rubbish.
            log.exception("%s failed.", row.name)
            job.fail(error)
        working = sum(len(round_.members) for round_ in job.running)
        if not job.done and (job.detail, job.sat_out, working) != (row.detail, row.sat_out, row.working):
            self._tasks.change(
                row.id, while_in=[State.RUNNING], detail=job.detail, sat_out=job.sat_out, working=working
            )
