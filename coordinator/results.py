"""A task's summary, and its RUN folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coordinator import compiler
from coordinator.overview import evaluation_status
from coordinator.query_output import write_query_files
from coordinator.query_task import QueryTask
from coordinator.rounds.spending import Spending
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow
from coordinator.store.tasks import settings_of
from coordinator.task import Task
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.files import write_atomically

FORMAT_VERSION = 1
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
    "phases",
)


def prepare_folder(out: Path) -> None:
    """Call it before long work, so that a bad path is found first."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgefedError(
            f"Results can't go in {out}: {error.strerror}. Name a folder with --out."
        ) from error


def has_results(store: Store, task_id: str) -> bool:
    return bool(store.tasks.rounds(task_id))


def summarise(store: Store, task_id: str, *, up_to: int | None = None) -> dict[str, Any]:
    row = store.tasks.get(task_id)
    task, rounds = (
        settings_of(row),
        [each for each in store.tasks.rounds(task_id) if each.round <= (up_to or row.round)],
    )
    require(bool(rounds), f"{row.name} has no results: {row.detail or 'it has finished no round yet'}.")
    summary = {
        "format": FORMAT_VERSION,
        "name": row.name,
        "state": row.state,
        "detail": row.detail,
        "rounds": len(rounds),
        **{key: sum(getattr(each, key) for each in rounds) for key in ("seconds", "bytes_up", "bytes_down")},
        "masking": task.privacy.masking,
        "sat_out": row.sat_out,
    }
    if isinstance(task, QueryTask):
        results = store.queries.results(task_id)[: len(rounds)]
        series = {"series": results, "series_epsilon": rounds[-1].epsilon} if task.query.every else {}
        return summary | results[-1] | series
    evaluations = [each for each in store.tasks.evaluations(task_id) if each.round <= rounds[-1].round]
    return (
        summary
        | _privacy(store, task_id, task)
        | {
            "parameters": row.parameters,
            "loss": rounds[-1].loss,
            "evaluation": evaluation_status(evaluations[-1]) if evaluations else None,
            "warning": _warning(rounds),
        }
    )


def write_results(store: Store, task_id: str, out: Path, **extra: object) -> dict[str, Any]:
    """Returns the summary, with `extra` in it. The files agree with each other even while rounds go on."""
    row = store.tasks.get(task_id)
    latest, weights = (row.round, None) if row.kind == "query" else store.tasks.weights(task_id)
    summary: dict[str, Any] = summarise(store, task_id, up_to=latest) | extra
    evaluations = {each.round: evaluation_status(each) for each in store.tasks.evaluations(task_id)}
    lines = (
        json.dumps(
            {field: getattr(each, field) for field in _ROUND_FIELDS}
            | {"evaluation": evaluations.get(each.round)}
        )
        for each in store.tasks.rounds(task_id)[: summary["rounds"]]
    )
    prepare_folder(out)
    if weights is None:
        write_query_files(summary.get("series") or [summary], out)
    else:
        write_atomically(out / "model.onnx", compiler.with_weights(store.tasks.model(task_id), weights))
    write_atomically(out / "rounds.jsonl", "".join(f"{line}\n" for line in lines).encode())
    write_atomically(out / "result.json", (json.dumps(summary, indent=2) + "\n").encode())
    return summary


def _warning(rounds: Sequence[RoundRow]) -> str | None:
    first, last = rounds[0].loss or 0, rounds[-1].loss or 0
    if rounds[-1].epsilon is not None or last <= 10 * first:
        return None
    return (
        f"The loss rose from {first:.3g} to {last:.3g}, so this model is of no use. "
        "Lower `learning_rate`, or look for wild values in the data."
    )


def _privacy(store: Store, task_id: str, task: Task) -> dict[str, object]:
    """It counts uploads to rounds that were lost, too."""
    if not task.noise:
        return {"epsilon": None}
    spent = Spending(task_id, task.noise, task.privacy.delta, store.tasks).epsilon
    return {"epsilon": spent, "delta": task.privacy.delta, "noise": task.privacy.noise}
