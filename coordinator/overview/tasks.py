"""Training tasks and queries."""

import math
from typing import Any

from coordinator.overview.common import NotFound, detail_of, paged
from coordinator.overview.summary import epsilon_spent, evaluation_status, round_status, summarise
from coordinator.store.store import Store
from coordinator.store.tables import EvaluationRow, RoundRow, State, TaskRow

MOST_POINTS, MOST_RUNS, MOST_FIGURES = 500, 100, 10_000


def find_task(store: Store, key: str) -> TaskRow:
    if not (row := store.history.find(key)):
        raise NotFound(f"There is no task named {key!r}.")
    return row


def task_page(store: Store, *, page: int, per_page: int) -> dict[str, Any]:
    serving, rows = store.is_served(), store.history.tasks(offset=(page - 1) * per_page, limit=per_page)
    total = sum(store.history.task_counts().values())
    return paged(
        [task_status(store, row, serving) for row in rows], total=total, page=page, per_page=per_page
    )


def task_status(store: Store, row: TaskRow, serving: bool) -> dict[str, Any]:
    latest = store.history.latest(RoundRow, row.id, up_to=row.round)
    evaluation = store.history.scores(row, up_to=row.round)
    return {
        "id": row.id,
        "name": row.name,
        "kind": row.kind,
        "submitted": row.submitted,
        "state": row.state,
        "round": row.round,
        "rounds": row.rounds,
        "last_round_at": latest and latest.finished,
        "working": row.working if serving and row.state == State.RUNNING else 0,
        "epsilon": _epsilon(store, row, latest),
        "loss": latest and latest.loss,
        "detail": detail_of(row, serving),
        "evaluation": evaluation and evaluation_status(evaluation),
        "sat_out": row.sat_out,
    }


def task_detail(store: Store, key: str, *, last: int | None = None) -> dict[str, Any]:
    """With its `last` rounds, or all. A long history is thinned to every `step`th round."""
    row = find_task(store, key)
    status, after = task_status(store, row, store.is_served()), max(0, row.round - (last or row.round))
    runs_after = max(after, row.round - _runs_to_show(store, row))
    summary = status["last_round_at"] and summarise(store, row.id, up_to=row.round, runs_after=runs_after)
    return status | {"summary": summary, "history": _history(store, row, after, MOST_POINTS)}


def task_history(store: Store, task_id: str, points: int) -> dict[str, Any]:
    return _history(store, store.tasks.get(task_id), 0, points)


def _epsilon(store: Store, row: TaskRow, latest: RoundRow | None) -> float | None:
    if row.kind == "training":
        return epsilon_spent(store, row)
    return latest.epsilon if latest else None


def _runs_to_show(store: Store, row: TaskRow) -> int:
    """Fewer of a repeated query's runs are read if each is large."""
    last = store.history.latest(RoundRow, row.id, up_to=row.round) if row.kind == "query" else None
    runs = store.queries.ended(row.id, after=last.round - 1, up_to=last.round) if last else []
    figures = sum(len(run.result["figures"]) for run in runs if run.result)
    return max(1, min(MOST_RUNS, MOST_FIGURES // (figures or 1)))


def _history(store: Store, row: TaskRow, after: int, points: int) -> dict[str, Any]:
    step = max(1, math.ceil((row.round - after) / points))
    every = row.settings.get("evaluation", {}).get("every", 1)
    rounds = store.history.sample(RoundRow, row.id, after=after, up_to=row.round, step=step)
    evaluations = store.history.sample(
        EvaluationRow, row.id, after=after, up_to=row.round, step=every * math.ceil(step / every)
    )
    return {
        "step": step,
        "rounds": list(map(round_status, rounds)),
        "evaluations": list(map(evaluation_status, evaluations)),
    }
