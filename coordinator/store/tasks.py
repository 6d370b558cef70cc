"""Tasks, their rounds and their model files.

A round's checkpoint reaches the disk before its row does, so the round that a task names always has its file.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from sqlalchemy import case, insert, select, true, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.query_task import QueryTask
from coordinator.store.tables import EvaluationRow, RoundRow, SpendRow, State, TaskRow
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.task import Task
from edge_agent.core.errors import BadMessage, EdgefedError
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
            write_atomically(self._checkpoint_file(row.id, 0), Checkpoint([weights]).to_bytes())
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
        write_atomically(self._checkpoint_file(row.task, row.round), checkpoint.to_bytes())
        advance = (
            update(TaskRow)
            .where(TaskRow.id == row.task, TaskRow.state == State.RUNNING, TaskRow.round == row.round - 1)
            .values(round=row.round, detail="")
        )
        with self._sessions.begin() as session:
            if committed := session.connection().execute(advance).rowcount > 0:
                session.add(row)
        if committed:
            self._drop_checkpoints(row.task, before=keep_from)
        else:
            self._checkpoint_file(row.task, row.round).unlink()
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

    def checkpoint(self, task_id: str) -> tuple[int, Checkpoint]:
        """The latest round and what it left, even while rounds go on."""
        tried = None
        while (latest := self.get(task_id).round) != tried:
            with suppress(FileNotFoundError):
                return latest, self._read_checkpoint(task_id, latest)
            tried = latest
        raise EdgefedError(f"{self._checkpoint_file(task_id, latest)} is missing. Restore it from a backup.")

    def weights(self, task_id: str) -> tuple[int, Weights]:
        latest, checkpoint = self.checkpoint(task_id)
        return latest, checkpoint.weights

    def has_checkpoint(self, task_id: str, round_: int) -> bool:
        return self._checkpoint_file(task_id, round_).exists()

    def undo(self, task_id: str, *, sound: int, latest: int) -> Checkpoint:
        """The latest round gets the checkpoint of an earlier one, and those in between are marked."""
        checkpoint = self._read_checkpoint(task_id, sound)
        write_atomically(self._checkpoint_file(task_id, latest), checkpoint.to_bytes())
        with self._sessions.begin() as session:
            session.execute(
                update(RoundRow).where(RoundRow.task == task_id, RoundRow.round > sound).values(undone=True)
            )
        self._drop_checkpoints(task_id, before=latest)
        return checkpoint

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

    def _checkpoint_file(self, task_id: str, round_: int) -> Path:
        return self._folder / task_id / f"round-{round_}"

    def _read_checkpoint(self, task_id: str, round_: int) -> Checkpoint:
        path = self._checkpoint_file(task_id, round_)
        try:
            return Checkpoint.from_bytes(path.read_bytes())
        except BadMessage as error:
            raise EdgefedError(f"{path} is damaged. Restore it from a backup.") from error

    def _drop_checkpoints(self, task_id: str, *, before: int) -> None:
        for path in (self._folder / task_id).glob("round-*"):
            if int(path.name.removeprefix("round-")) < before:
                path.unlink(missing_ok=True)
