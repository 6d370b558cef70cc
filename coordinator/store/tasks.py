"""Tasks, their rounds and their models. A round and its checkpoint are committed together."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from sqlalchemy import case, insert, select, true, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.files import Files, Missing, keep_only, put_file
from coordinator.store.tables import EvaluationRow, RoundRow, SpendRow, State, TaskRow
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.records import converter
from edge_agent.core.settings import require, suggest

if TYPE_CHECKING:  # They bring numpy, which commands that only read or switch a task's row can do without.
    from coordinator.query_task import QueryTask
    from coordinator.strategies.checkpoint import Checkpoint
    from coordinator.task import Task
    from edge_agent.core.plan import Plan, Weights

UNFINISHED = (State.RUNNING, State.PAUSED)
_MODEL, _PLAN = "model.onnx", "plan"


def settings_of(row: TaskRow) -> Task | QueryTask:
    from coordinator.query_task import QueryTask
    from coordinator.task import Task

    if row.kind == "query":
        return converter.structure(row.settings, QueryTask)
    return converter.structure(row.settings, Task)


class Tasks:
    def __init__(self, sessions: sessionmaker[Session], files: Files) -> None:
        self._sessions, self._files = sessions, files

    def add_training(self, task: Task, *, model: bytes, plan: Plan, weights: Weights) -> str:
        from coordinator.strategies.checkpoint import Checkpoint

        with self._sessions.begin() as session:
            task_id = _add(session, task, "training", parameters=plan.parameters)
            _put_model(session, task_id, model, plan)
            put_file(session, task_id, _checkpoint_name(0), Checkpoint([weights]).to_bytes())
        return task_id

    def add_query(self, task: QueryTask) -> str:
        with self._sessions.begin() as session:
            return _add(session, task, "query")

    def replace_model(self, task_id: str, task: Task, *, model: bytes, plan: Plan) -> None:
        """Once, before the first round, with the same weights."""
        with self._sessions.begin() as session:
            if (row := session.get_one(TaskRow, task_id)).state in UNFINISHED:
                row.settings = asdict(task)
                _put_model(session, task_id, model, plan)

    def get(self, task_id: str) -> TaskRow:
        with self._sessions() as session:
            return session.get_one(TaskRow, task_id)

    def named(self, name: str) -> TaskRow:
        """The latest task of that name."""
        rows = {row.name: row for row in self.all()}
        if name not in rows:
            cure = suggest(name, rows) if rows else "Submit one with `edgefed submit TASK.toml`."
            raise EdgefedError(f"There is no task named {name!r}. {cure}")
        return rows[name]

    def all(self) -> Sequence[TaskRow]:
        with self._sessions() as session:
            return session.scalars(select(TaskRow).order_by(TaskRow.submitted)).all()

    def running(self) -> Sequence[TaskRow]:
        with self._sessions() as session:
            return session.scalars(
                select(TaskRow).where(TaskRow.state == State.RUNNING).order_by(TaskRow.submitted)
            ).all()

    def rounds(self, task_id: str, *, after: int = 0) -> Sequence[RoundRow]:
        with self._sessions() as session:
            query = select(RoundRow).where(RoundRow.task == task_id, RoundRow.round > after)
            return session.scalars(query.order_by(RoundRow.round)).all()

    def round(self, task_id: str, number: int) -> RoundRow | None:
        with self._sessions() as session:
            return session.get(RoundRow, (task_id, number))

    def change(self, task_id: str, *, while_in: Sequence[State], **values: object) -> bool:
        """Returns whether the task was in one of those states."""
        with self._sessions.begin() as session:
            query = update(TaskRow).where(TaskRow.id == task_id, TaskRow.state.in_(while_in))
            return session.connection().execute(query.values(**values)).rowcount > 0

    def commit_round(self, row: RoundRow, checkpoint: Checkpoint, *, keep_from: int) -> bool:
        """Returns False, and stores nothing, if the task has been paused or cancelled meanwhile."""
        advance = (
            update(TaskRow)
            .where(TaskRow.id == row.task, TaskRow.state == State.RUNNING, TaskRow.round == row.round - 1)
            .values(round=row.round, detail="")
        )
        with self._sessions.begin() as session:
            if committed := session.connection().execute(advance).rowcount > 0:
                session.add(row)
                kept = map(_checkpoint_name, range(min(keep_from, row.round), row.round))
                keep_only(session, row.task, {_MODEL, _PLAN, *kept})
                put_file(session, row.task, _checkpoint_name(row.round), checkpoint.to_bytes())
        return committed

    def extend(self, task: TaskRow, more: int) -> int:
        """Returns the new number of rounds."""
        if task.kind == "training" and not self._files.names(task.id):
            raise Missing
        state = case((TaskRow.state == State.FINISHED, State.RUNNING), else_=TaskRow.state)
        extended = self.change(
            task.id, while_in=[*UNFINISHED, State.FINISHED], rounds=TaskRow.rounds + more, state=state
        )
        require(extended, f"{task.name} was cancelled. Submit it again.")
        return self.get(task.id).rounds

    def finish(self, task_id: str, sat_out: dict[str, int], *, early: str = "") -> None:
        """Does nothing if the task was extended meanwhile, unless there is a reason to end it `early`."""
        with self._sessions.begin() as session:
            query = update(TaskRow).where(
                TaskRow.id == task_id,
                TaskRow.state == State.RUNNING,
                true() if early else TaskRow.round >= TaskRow.rounds,
            )
            session.execute(query.values(state=State.FINISHED, detail=early, sat_out=sat_out))

    def spends(self, task_id: str) -> dict[str, int]:
        """How many uploads under noise each device has been asked for."""
        with self._sessions() as session:
            query = select(SpendRow.device, SpendRow.uploads).filter_by(task=task_id)
            return dict(session.execute(query).all())

    def record_spends(self, task_id: str, uploads: dict[str, int]) -> None:
        rows = [{"task": task_id, "device": device, "uploads": count} for device, count in uploads.items()]
        with self._sessions.begin() as session:
            session.execute(update(SpendRow), [row for row in rows if row["uploads"] != 1])
            if first := [row for row in rows if row["uploads"] == 1]:
                session.execute(insert(SpendRow), first)

    def add_evaluation(self, row: EvaluationRow) -> None:
        with self._sessions.begin() as session:
            session.add(row)

    def evaluations(self, task_id: str, *, after: int = 0) -> Sequence[EvaluationRow]:
        with self._sessions() as session:
            query = select(EvaluationRow).where(EvaluationRow.task == task_id, EvaluationRow.round > after)
            return session.scalars(query.order_by(EvaluationRow.round)).all()

    def model(self, task_id: str) -> bytes:
        return self._files.read(task_id, _MODEL)

    def plan(self, task_id: str) -> Plan:
        from edge_agent.core.plan import Plan

        return Plan.from_bytes(self._files.read(task_id, _PLAN))

    def checkpoint(self, task_id: str) -> tuple[int, Checkpoint]:
        """The latest round and what it left, even while rounds go on."""
        tried = None
        while (latest := self.get(task_id).round) != tried:
            with suppress(Missing):
                return latest, self._read_checkpoint(task_id, latest)
            tried = latest
        raise Missing

    def weights(self, task_id: str) -> tuple[int, Weights]:
        latest, checkpoint = self.checkpoint(task_id)
        return latest, checkpoint.weights

    def has_checkpoint(self, task_id: str, round_: int) -> bool:
        return _checkpoint_name(round_) in self._files.names(task_id)

    def undo(self, task_id: str, *, sound: int, latest: int) -> Checkpoint:
        """The latest round gets the checkpoint of an earlier one, and those in between are marked."""
        checkpoint = self._read_checkpoint(task_id, sound)
        since = update(RoundRow).where(RoundRow.task == task_id, RoundRow.round > sound)
        with self._sessions.begin() as session:
            session.execute(since.values(undone=True))
            keep_only(session, task_id, {_MODEL, _PLAN})
            put_file(session, task_id, _checkpoint_name(latest), checkpoint.to_bytes())
        return checkpoint

    def _read_checkpoint(self, task_id: str, round_: int) -> Checkpoint:
        from coordinator.strategies.checkpoint import Checkpoint

        try:
            return Checkpoint.from_bytes(self._files.read(task_id, _checkpoint_name(round_)))
        except BadMessage as error:
            raise EdgefedError(f"The model of round {round_} is damaged. Restore a backup.") from error


def _add(session: Session, task: Task | QueryTask, kind: str, *, parameters: int | None = None) -> str:
    twin = session.scalar(select(TaskRow).where(TaskRow.name == task.name, TaskRow.state.in_(UNFINISHED)))
    require(
        twin is None,
        f"A task named {task.name!r} hasn't finished. Change `name`, or end it with `edgefed cancel`.",
    )
    row = TaskRow(
        id=os.urandom(8).hex(),
        name=task.name,
        kind=kind,
        submitted=time.time(),
        settings=asdict(task),  # Defaults too, so that it keeps its meaning if they change.
        parameters=parameters,
        state=State.RUNNING,
        rounds=task.rounds,
    )
    session.add(row)
    return row.id


def _put_model(session: Session, task_id: str, model: bytes, plan: Plan) -> None:
    put_file(session, task_id, _MODEL, model)
    put_file(session, task_id, _PLAN, plan.to_bytes())


def _checkpoint_name(round_: int) -> str:
    return f"round-{round_}"
