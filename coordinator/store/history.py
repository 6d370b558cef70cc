"""Reads about tasks that stay small however many tasks and rounds there have been."""

import sys
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from sqlalchemy import and_, func, not_, or_, select
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.tables import EvaluationRow, RoundRow, SpendRow, State, TaskRow
from coordinator.store.tasks import UNFINISHED

ByRound = TypeVar("ByRound", RoundRow, EvaluationRow)


class Totals(NamedTuple):
    rounds: int = 0
    seconds: float = 0
    bytes_up: int = 0
    bytes_down: int = 0
    contributions: int = 0


class History:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def tasks(self, *, offset: int = 0, limit: int | None = None) -> Sequence[TaskRow]:
        """Those that haven't ended come first, and then the newest."""
        query = select(TaskRow).order_by(TaskRow.state.not_in(UNFINISHED), TaskRow.submitted.desc())
        with self._sessions() as session:
            return session.scalars(query.offset(offset).limit(limit)).all()

    def task_counts(self) -> dict[str, int]:
        """By state."""
        with self._sessions() as session:
            return dict(session.execute(select(TaskRow.state, func.count()).group_by(TaskRow.state)).all())

    def working(self) -> int:
        query = select(func.sum(TaskRow.working)).where(TaskRow.state == State.RUNNING)
        with self._sessions() as session:
            return int(session.scalar(query) or 0)

    def find(self, key: str) -> TaskRow | None:
        """By its id, or the latest of that name."""
        query = select(TaskRow).where(or_(TaskRow.id == key, TaskRow.name == key))
        with self._sessions() as session:
            return session.scalar(query.order_by(TaskRow.submitted.desc()).limit(1))

    def totals(self, task_id: str, *, up_to: int) -> Totals:
        """The bytes include those of evaluations."""
        columns = (RoundRow.seconds, RoundRow.bytes_up, RoundRow.bytes_down, RoundRow.devices)
        query = select(func.count(), *map(func.sum, columns))
        with self._sessions() as session:
            rounds, seconds, *counts = session.execute(
                query.where(RoundRow.task == task_id, RoundRow.round <= up_to)
            ).one()
            scoring = select(func.sum(EvaluationRow.bytes_up), func.sum(EvaluationRow.bytes_down)).where(
                EvaluationRow.task == task_id, EvaluationRow.round <= up_to
            )
            more_up, more_down = (int(count or 0) for count in session.execute(scoring).one())
        if not rounds:
            return Totals()
        up, down, devices = map(int, counts)
        return Totals(rounds, seconds, up + more_up, down + more_down, devices)

    def undone(self, task_id: str, *, up_to: int) -> int:
        query = select(func.count()).where(RoundRow.task == task_id, RoundRow.round <= up_to, RoundRow.undone)
        with self._sessions() as session:
            return session.scalar(query) or 0

    def most_uploads(self, task_id: str) -> int:
        """Under noise, of any one device. After a restore, only the devices' own limit is known to hold."""
        with self._sessions() as session:
            if session.get_one(TaskRow, task_id).restored:
                return sys.maxsize
            return session.scalar(select(func.max(SpendRow.uploads)).where(SpendRow.task == task_id)) or 0

    def latest(self, table: type[ByRound], task_id: str, *, up_to: int) -> ByRound | None:
        query = select(table).where(table.task == task_id, table.round <= up_to)
        with self._sessions() as session:
            return session.scalar(query.order_by(table.round.desc()).limit(1))

    def scores(self, task: TaskRow, *, up_to: int) -> EvaluationRow | None:
        """The latest evaluation of a model that wasn't undone. The task's last comes after any undoing."""
        same_round = and_(RoundRow.task == EvaluationRow.task, RoundRow.round == EvaluationRow.round)
        stands = or_(not_(RoundRow.undone), RoundRow.round == task.rounds)
        query = select(EvaluationRow).join(RoundRow, same_round)
        query = query.where(EvaluationRow.task == task.id, EvaluationRow.round <= up_to, stands)
        with self._sessions() as session:
            return session.scalar(query.order_by(EvaluationRow.round.desc()).limit(1))

    def sample(
        self, table: type[ByRound], task_id: str, *, after: int, up_to: int, step: int
    ) -> Sequence[ByRound]:
        """The rounds that are multiples of `step`, with the first and last of the range."""
        within = (table.task == task_id, table.round > after, table.round <= up_to)
        with self._sessions() as session:
            ends = session.execute(select(func.min(table.round), func.max(table.round)).where(*within)).one()
            query = select(table).where(*within, or_(table.round % step == 0, table.round.in_(ends)))
            return session.scalars(query.order_by(table.round)).all()
