"""A query's runs, and the sums of the one in progress. Each is committed before anything is made of it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import case, delete, select, update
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

    def end_run(self, run: RunRow, summary: RoundRow | None, sat_out: dict[str, int]) -> None:
        """Keeps its result or its failure, and drops its sums."""
        last = State.FINISHED if run.result or run.number > 1 else State.FAILED
        ending = (
            update(TaskRow)
            .filter_by(id=run.task)
            .values(
                round=run.number,
                detail=run.failure or "",
                sat_out=sat_out,
                state=case(
                    ((TaskRow.rounds <= run.number) & (TaskRow.state == State.RUNNING), last),
                    else_=TaskRow.state,
                ),
            )
        )
        with self._sessions.begin() as session:
            session.merge(run)
            session.add_all([summary] if summary else [])
            session.execute(delete(BatchRow).filter_by(task=run.task))
            session.execute(ending)

    def results(self, task_id: str, *, after: int = 0, up_to: int = 2**62) -> list[dict[str, Any]]:
        query = (
            select(RunRow.result)
            .where(RunRow.task == task_id, RunRow.number > after, RunRow.number <= up_to)
            .order_by(RunRow.number)
        )
        with self._sessions() as session:
            return [result for result in session.scalars(query) if result]
