"""Writes a task's RUN folder."""

import json
from pathlib import Path
from typing import Any

from coordinator.compiler import with_weights
from coordinator.overview import evaluation_status
from coordinator.store.store import Store
from edge_agent.core.errors import EdgefedError
from edge_agent.host.files import write_atomically

FORMAT_VERSION = 1
_ROUND_FIELDS = ("round", "devices", "examples", "seconds", "loss", "bytes_up", "bytes_down", "attempts")


def prepare_folder(out: Path) -> None:
    """Call it before long work, so that a bad path is found first."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgefedError(
            f"Results can't go in {out}: {error.strerror}. Name a folder with --out."
        ) from error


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
        "epsilon": None,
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
