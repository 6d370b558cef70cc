"""A query's runs, and the sums of the one in progress. Each is committed before anything is made of it."""

from collections.abc import Sequence

from sqlalchemy import delete, exists, select
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.tables import BatchRow, RoundRow, RunRow, State, TaskRow


class Queries:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def save(self, row: RunRow | BatchRow) -> None:
        with self._sessions.begin() as session:
            session.merge(row)

    def run(self, task_id: str, number: int) -> RunRow | None:
        with self._sessions() as session:
            return session.get(RunRow, (task_id, number))

    def batches(self, task_id: str) -> Sequence[BatchRow]:
        with self._sessions() as session:
            return session.scalars(select(BatchRow).filter_by(task=task_id).order_by(BatchRow.number)).all()

    def end_run(
        self, run: RunRow, summary: RoundRow | None, sat_out: dict[str, int], *, is_last: bool
    ) -> bool:
        """Keeps its result or its failure, and drops its sums. Returns whether the task goes on."""
        with self._sessions.begin() as session:
            session.merge(run)
            session.add_all([summary] if summary else [])
            session.execute(delete(BatchRow).filter_by(task=run.task))
            task = session.get_one(TaskRow, run.task, with_for_update=True)
            task.round, task.detail, task.sat_out = run.number, run.failure or "", sat_out
            if task.state == State.RUNNING and (is_last or run.number >= task.rounds):
                has_result = session.scalar(select(exists().where(RoundRow.task == run.task)))
                task.state = State.FINISHED if has_result else State.FAILED
            return task.state == State.RUNNING

    def ended(self, task_id: str, *, after: int, up_to: int) -> list[RunRow]:
        numbers = RunRow.number.between(after + 1, up_to)
        query = select(RunRow).where(RunRow.task == task_id, numbers).order_by(RunRow.number)
        with self._sessions() as session:
            return [run for run in session.scalars(query) if run.result or run.failure]
