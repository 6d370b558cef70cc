"""Tasks, their rounds and their model files.

A round's weights reach the disk before its row does, so the round that a task row names always has its file.
"""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
from sqlalchemy import case, insert, select, true, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.query_task import QueryTask
from coordinator.store.tables import EvaluationRow, RoundRow, SpendRow, State, TaskRow
from coordinator.task import Task
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.records import converter
from edge_agent.core.settings import require, suggest
from edge_agent.host.files import write_atomically

UNFINISHED = (State.RUNNING, State.PAUSED)


def settings_of(row: TaskRow) -> Task | QueryTask:
    if row.kind == "query":
        return converter.structure(row.settings, QueryTask)
    return converter.structure(row.settings, Task)


class Tasks:
    def __init__(self, sessions: sessionmaker[Session], folder: Path) -> None:
        self._sessions, self._folder = sessions, folder

    def add_training(self, task: Task, *, model: bytes, plan: Plan, weights: Weights) -> str:
        with self._adding(task, "training") as row:
            row.parameters = plan.parameters
            (self._folder / row.id).mkdir(parents=True)
            self._write_model(row.id, model, plan)
            write_atomically(self._weights_file(row.id, 0), _to_bytes(weights))
        return row.id

    def add_query(self, task: QueryTask) -> str:
        with self._adding(task, "query") as row:
            return row.id

    def replace_model(self, task_id: str, task: Task, *, model: bytes, plan: Plan) -> None:
        """Once, before the first round, with the same weights."""
        self._write_model(task_id, model, plan, standardized=True)
        self.change(task_id, while_in=UNFINISHED, settings=asdict(task))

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

    def change(self, task_id: str, *, while_in: Sequence[State], **values: object) -> bool:
        """Returns whether the task was in one of those states."""
        with self._sessions.begin() as session:
            query = update(TaskRow).where(TaskRow.id == task_id, TaskRow.state.in_(while_in))
            return session.connection().execute(query.values(**values)).rowcount > 0

    def commit_round(self, row: RoundRow, weights: Weights) -> bool:
        """Returns False, and stores nothing, if the task has been paused or cancelled meanwhile."""
        write_atomically(self._weights_file(row.task, row.round), _to_bytes(weights))
        advance = (
            update(TaskRow)
            .where(TaskRow.id == row.task, TaskRow.state == State.RUNNING, TaskRow.round == row.round - 1)
            .values(round=row.round, detail="")
        )
        with self._sessions.begin() as session:
            if committed := session.connection().execute(advance).rowcount > 0:
                session.add(row)
        self._weights_file(row.task, row.round - 1 if committed else row.round).unlink(missing_ok=True)
        return committed

    def extend(self, task: TaskRow, more: int) -> int:
        """Returns the new number of rounds."""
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
        return self._model_file(task_id, "model.onnx").read_bytes()

    def plan(self, task_id: str) -> Plan:
        return Plan.from_bytes(self._model_file(task_id, "plan").read_bytes())

    def weights(self, task_id: str) -> tuple[int, Weights]:
        """The latest round and its weights, even while rounds go on."""
        shapes, tried = self.plan(task_id).shapes, None
        while (latest := self.get(task_id).round) != tried:
            with suppress(FileNotFoundError):
                return latest, _from_bytes(self._weights_file(task_id, latest).read_bytes(), shapes)
            tried = latest
        raise EdgefedError(f"{self._weights_file(task_id, latest)} is missing. Restore it from a backup.")

    @contextmanager
    def _adding(self, task: Task | QueryTask, kind: str) -> Iterator[TaskRow]:
        with self._sessions.begin() as session:
            twin = session.scalar(
                select(TaskRow).where(TaskRow.name == task.name, TaskRow.state.in_(UNFINISHED))
            )
            require(
                twin is None,
                f"A task named {task.name!r} hasn't finished. "
                "Change `name`, or end it with `edgefed cancel`.",
            )
            row = TaskRow(
                id=os.urandom(8).hex(),
                name=task.name,
                kind=kind,
                submitted=time.time(),
                state=State.RUNNING,
                rounds=task.rounds,
            )
            row.settings = asdict(task)  # Defaults too, so that it keeps its meaning if they change.
            yield row
            session.add(row)

    def _write_model(self, task_id: str, model: bytes, plan: Plan, *, standardized: bool = False) -> None:
        for name, data in (("model.onnx", model), ("plan", plan.to_bytes())):
            write_atomically(self._folder / task_id / f"{'standardized-' * standardized}{name}", data)

    def _model_file(self, task_id: str, name: str) -> Path:
        """The row decides, so a crash while a model is being replaced leaves the earlier one in force."""
        standardized = self._folder / task_id / f"standardized-{name}"
        return (
            standardized
            if standardized.exists() and self.get(task_id).settings["data"]["mean"]
            else standardized.with_name(name)
        )

    def _weights_file(self, task_id: str, round_: int) -> Path:
        return self._folder / task_id / f"weights-{round_}"


def _to_bytes(weights: Weights) -> bytes:
    return b"".join(np.ascontiguousarray(tensor, "<f4").data for tensor in weights.values())


def _from_bytes(data: bytes, shapes: dict[str, tuple[int, ...]]) -> Weights:
    sizes = [math.prod(shape) for shape in shapes.values()]
    require(len(data) == 4 * sum(sizes), "A task's weights file is damaged. Restore it from a backup.")
    tensors = np.split(np.frombuffer(data, "<f4"), np.cumsum(sizes)[:-1])
    return {
        name: tensor.reshape(shape) for (name, shape), tensor in zip(shapes.items(), tensors, strict=True)
    }
