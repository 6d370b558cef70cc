"""Shows a task's rounds as they are committed, and what it waits for in between."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.text import Text

from coordinator.overview import evaluation_status
from coordinator.query_output import render_bars
from coordinator.store.store import Store
from coordinator.store.tables import EvaluationRow, RoundRow, State, TaskRow
from coordinator.words import describe_evaluation, with_cure
from edge_agent.core.settings import require
from edge_agent.host.tables import local_time, size

POLL_SECONDS = 0.1
QUIET_SECONDS = 1.5
"""Where there is no terminal, a wait gets a line once it has lasted this long."""


class Progress:
    def __init__(self, store: Store, task_id: str, *, quiet: bool = False) -> None:
        self._tasks, self._queries, self._task_id = store.tasks, store.queries, task_id
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
        self._spinner = self._console.status("")
        self._shown = self._evaluated = 0
        self._wait = ""
        self._say_at: float | None = None

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.stop()

    def update(self, instead: str | None = None) -> TaskRow:
        """`instead` replaces what the store says that the task waits for."""
        task = self._tasks.get(self._task_id)
        (self._show_runs if task.kind == "query" else self._show_rounds)(task)
        if task.state == State.RUNNING:
            subject = task.name if task.kind == "query" else f"round {task.round + 1}"
            self._show_wait(subject, instead or with_cure(task.kind, task.detail, task.sat_out))
        return task

    def follow(self, check: Callable[[TaskRow], str | None]) -> TaskRow:
        """Until the task stops running. `check` may raise, or say what the task really waits for."""
        instead = None
        while (task := self.update(instead)).state == State.RUNNING:
            instead = check(task)
            time.sleep(POLL_SECONDS)
        return task

    def _show_rounds(self, task: TaskRow) -> None:
        rounds = self._tasks.rounds(task.id, after=self._shown) if task.round > self._shown else []
        evaluations = (
            self._tasks.evaluations(task.id, after=self._evaluated)
            if task.settings["data"]["holdout"]
            else []
        )
        rows: list[RoundRow | EvaluationRow] = [*rounds, *evaluations]
        for row in sorted(rows, key=lambda row: row.round):
            if isinstance(row, RoundRow):
                self._console.print(_describe(row, task.rounds))
                self._shown = row.round
            else:
                self._console.print(f"after round {row.round}: {describe_evaluation(evaluation_status(row))}")
                self._evaluated = row.round

    def _show_runs(self, task: TaskRow) -> None:
        """A query's only run has no heading, and its failure is left for `require_finished`."""
        for run in self._queries.ended(task.id, after=self._shown, up_to=task.round):
            if task.rounds > 1:
                outcome = f" It has {run.failure}." if run.failure else ""
                self._console.print(f"\nRun {run.number}, asked at {local_time(run.asked_at)}.{outcome}")
            if run.result and not self._console.quiet:
                self._console.print(render_bars(run.result))
            self._shown = run.number

    def _show_wait(self, subject: str, detail: str) -> None:
        line, now = f"{subject}: {detail}", time.monotonic()
        if line != self._wait:
            self._wait, self._say_at = line, now + QUIET_SECONDS
            self._spinner.update(Text(line))
        elif detail and self._say_at and now >= self._say_at and not self._console.is_terminal:
            self._console.print(line)
            self._say_at = None


def require_finished(task: TaskRow) -> None:
    require(task.state != State.FAILED, f"{task.name} has {task.detail}.")
    why = f": {task.detail}" if task.detail else ""
    if task.state == State.FINISHED and task.detail:
        require(task.round > 0, f"{task.name}: {task.detail}.")
        print(f"{task.name}: {task.detail}.")
    require(task.state == State.FINISHED, f"{task.name} is {task.state} after {task.round} rounds{why}.")


def _describe(row: RoundRow, rounds: int) -> str:
    return (
        f"round {row.round:>{len(str(rounds))}}/{rounds}  loss {row.loss:<9.4g} {row.devices} devices  "
        f"{row.seconds:.2f} s  {size(row.bytes_up)} up  {size(row.bytes_down)} down"
    ) + ("" if row.epsilon is None else f"  epsilon {row.epsilon:.3g}")
