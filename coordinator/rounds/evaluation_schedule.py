"""When a task's model is scored, and by how many devices."""

from dataclasses import replace

from coordinator.rounds.round import Round
from coordinator.store.tasks import Tasks
from coordinator.task import CohortSettings, Task


class EvaluationSchedule:
    def __init__(self, task_id: str, task: Task, tasks: Tasks, version: int) -> None:
        self._task, self._every = task, task.evaluation.every
        self.running: Round | None = None
        recent = (each.round for each in tasks.evaluations(task_id, after=version - self._every))
        self._latest = max([0, (version - 1) // self._every * self._every, *recent])

    def is_due(self, version: int, *, is_last: bool) -> bool:
        """It stays so while the evaluation runs."""
        gap = 1 if is_last else self._every
        return bool(self._task.data.holdout) and version >= self._latest + gap

    def cohort(self, *, able: int, at_work: int) -> CohortSettings:
        """While some devices train, it makes do with the others, so that no one waits."""
        cohort = self._task.evaluation_cohort
        if not at_work:
            return cohort
        wanted = max(min(cohort.devices_per_round, able - at_work), cohort.min_devices)
        return replace(cohort, devices_per_round=wanted)

    def note_done(self, version: int) -> None:
        self._latest, self.running = version, None
