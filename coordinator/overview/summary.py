"""What a task has found: the contents of result.json and rounds.jsonl."""

import math
from typing import TYPE_CHECKING, Any

from coordinator.store.store import Store
from coordinator.store.tables import EvaluationRow, RoundRow, State, TaskRow
from coordinator.store.tasks import settings_of
from edge_agent.core.errors import EdgefedError

if TYPE_CHECKING:
    from coordinator.task import Task

FORMAT_VERSION = 1
_WILD_LOSS = 20
"""Guessing among a million classes gives a cross-entropy of 14."""
_ROUND_FIELDS = (
    "round",
    "devices",
    "examples",
    "seconds",
    "loss",
    "bytes_up",
    "bytes_down",
    "attempts",
    "epsilon",
    "clip",
    "elapsed",
    "undone",
    "phases",
)


def summarise(store: Store, task_id: str, *, up_to: int | None = None, runs_after: int = 0) -> dict[str, Any]:
    """As of round `up_to`. A repeated query's series leaves out the runs up to `runs_after`."""
    from coordinator.query_task import QueryTask

    row = store.tasks.get(task_id)
    if not (last := store.history.latest(RoundRow, task_id, up_to=up_to or row.round)):
        why = f"no results: {row.detail or 'it has finished no round yet'}"
        raise EdgefedError(f"{row.name} has {row.detail if row.state == State.FAILED else why}.")
    task = settings_of(row)
    summary = {
        "format": FORMAT_VERSION,
        "name": row.name,
        "state": row.state,
        "detail": row.detail,
        **store.history.totals(task_id, up_to=last.round)._asdict(),
        "masking": task.privacy.masking,
        "sat_out": row.sat_out,
    }
    if isinstance(task, QueryTask):
        runs = store.queries.ended(task_id, after=min(runs_after, last.round - 1), up_to=up_to or row.round)
        results = [run.result for run in runs if run.result]
        gaps = [{"asked_at": run.asked_at, "reason": run.failure} for run in runs if run.failure]
        series = {"series": results, "gaps": gaps, "series_epsilon": last.epsilon}
        return summary | results[-1] | (series if row.rounds > 1 else {})
    evaluation = store.history.scores(row, up_to=last.round)
    return (
        summary
        | _privacy(store, row, task)
        | {
            "strategy": task.strategy,
            "personalization": task.personalization,
            "parameters": row.parameters,
            "undone": store.history.undone(task_id, up_to=last.round),
            "loss": last.loss,
            "evaluation": evaluation and evaluation_status(evaluation),
            "warning": _warning(task, store.history.latest(RoundRow, task_id, up_to=1) or last, last)
            or _local_parts(task),
        }
    )


def epsilon_spent(store: Store, row: TaskRow) -> float | None:
    """Of a training task. It counts evaluations, and uploads to rounds that were lost."""
    if row.settings["privacy"]["epsilon"] in (None, math.inf):  # Spares `status` the imports below.
        return None
    from coordinator.rounds.spending import epsilon_after
    from coordinator.task import Task

    task = settings_of(row)
    assert isinstance(task, Task)
    assert task.noise
    return epsilon_after(store.history.most_uploads(row.id), task.noise, task.privacy.delta)


def round_status(row: RoundRow) -> dict[str, Any]:
    return {field: getattr(row, field) for field in _ROUND_FIELDS}


def evaluation_status(row: EvaluationRow) -> dict[str, Any]:
    return {
        column.name: getattr(row, column.name) for column in row.__table__.columns if column.name != "task"
    }


def _warning(task: "Task", first: RoundRow, last: RoundRow) -> str | None:
    began, ended = first.loss or 0, last.loss or 0
    if last.epsilon is not None:
        return None
    if ended > began + 9 * abs(began):
        return (
            f"The loss rose from {began:.3g} to {ended:.3g}, so this model is of no use. "
            "Lower `learning_rate`, or look for wild values in the data."
        )
    if began > _WILD_LOSS and task.model.loss.endswith("cross_entropy"):
        scaling = "Set `standardize = true` under [training]" if task.data.features else "Scale the data"
        return (
            f"The first round's loss was {began:.4g}, far worse than guessing, and the model may not have "
            f"recovered. {scaling}, or lower `learning_rate`."
        )
    return None


def _local_parts(task: "Task") -> str | None:
    if task.personal.keeps_local or task.model.local:
        return "Parts of this model train on each device alone. In model.onnx they are untrained."
    return None


def _privacy(store: Store, row: TaskRow, task: "Task") -> dict[str, object]:
    if (spent := epsilon_spent(store, row)) is None:
        return {"epsilon": None}
    return {
        "epsilon": spent,
        "epsilon_limit": task.privacy.epsilon,
        "delta": task.privacy.delta,
        "noise": task.privacy.noise,
    }
