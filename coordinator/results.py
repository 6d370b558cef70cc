"""Writes a task's RUN folder."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coordinator.compiler import with_weights
from coordinator.overview import evaluation_status
from coordinator.rounds.spending import Spending
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow, TaskRow
from coordinator.store.tasks import settings_of
from edge_agent.core.errors import EdgefedError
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
)


def prepare_folder(out: Path) -> None:
    """Call it before long work, so that a bad path is found first."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgefedError(
            f"Results can't go in {out}: {error.strerror}. Name a folder with --out."
        ) from error


def _warning(rounds: Sequence[RoundRow]) -> str | None:
    if not rounds or rounds[-1].epsilon is not None or rounds[-1].loss <= 10 * rounds[0].loss:
        return None
    return (
        f"The loss rose from {rounds[0].loss:.3g} to {rounds[-1].loss:.3g}, so this model is of no use. "
        "Lower `learning_rate`, or look for wild values in the data."
    )


def _privacy(store: Store, row: TaskRow) -> dict[str, object]:
    """It counts uploads to rounds that were lost, too."""
    task = settings_of(row)
    if not task.noise:
        return {"epsilon": None}
    spent = Spending(row.id, task.noise, task.privacy.delta, store.tasks).epsilon
    return {"epsilon": spent, "delta": task.privacy.delta, "noise": task.privacy.noise}


def write_results(store: Store, task_id: str, out: Path, **extra: object) -> dict[str, Any]:
    """Returns the summary, with `extra` in it."""
    applied, weights = store.tasks.weights(task_id)
    task = store.tasks.get(task_id)
    rounds = [row for row in store.tasks.rounds(task_id) if row.round <= applied]
    evaluations = {
        row.round: evaluation_status(row) for row in store.tasks.evaluations(task_id) if row.round <= applied
    }
    summary = {
        "format": FORMAT_VERSION,
        "name": task.name,
        "state": task.state,
        "rounds": applied,
        "parameters": task.parameters,
        "loss": rounds[-1].loss if rounds else None,
        **{key: sum(getattr(row, key) for row in rounds) for key in ("seconds", "bytes_up", "bytes_down")},
        "evaluation": evaluations[max(evaluations)] if evaluations else None,
        "masking": task.settings["privacy"]["masking"],
        **_privacy(store, task),
        "detail": task.detail,
        "warning": _warning(rounds),
        "sat_out": task.sat_out,
        **extra,
    }
    lines = (
        json.dumps(
            {field: getattr(row, field) for field in _ROUND_FIELDS}
            | {"evaluation": evaluations.get(row.round)}
        )
        + "\n"
        for row in rounds
    )
    prepare_folder(out)
    write_atomically(out / "model.onnx", with_weights(store.tasks.model(task_id), weights))
    write_atomically(out / "rounds.jsonl", "".join(lines).encode())
    write_atomically(out / "result.json", (json.dumps(summary, indent=2) + "\n").encode())
    return summary
