"""A task's RUN folder."""

import json
from pathlib import Path
from typing import Any

from coordinator import compiler
from coordinator.dashboard.report import write_report
from coordinator.overview import evaluation_status, round_status, summarise
from coordinator.query_output import query_csv
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.files import write_atomically


def prepare_folder(out: Path) -> None:
    """Call it before long work, so that a bad path is found first."""
    require(
        out.exists() or out.suffix.lower() not in (".onnx", ".csv", ".json", ".html"),
        f"--out names a folder, which gets several files. Use one such as {out.with_suffix('')}.",
    )
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgefedError(
            f"Results can't go in {out}: {error.strerror}. Name a folder with --out."
        ) from error


def has_results(store: Store, task_id: str) -> bool:
    return bool(store.history.latest(RoundRow, task_id, up_to=store.tasks.get(task_id).round))


def write_results(store: Store, task_id: str, out: Path, **extra: object) -> dict[str, Any]:
    """Returns the summary, with `extra` in it. The files agree with each other even while rounds go on."""
    row = store.tasks.get(task_id)
    latest, checkpoint = (row.round, None) if row.kind == "query" else store.tasks.checkpoint(task_id)
    summary: dict[str, Any] = summarise(store, task_id, up_to=latest) | extra
    evaluations = {each.round: evaluation_status(each) for each in store.tasks.evaluations(task_id)}
    rounds = [
        round_status(each) | {"evaluation": evaluations.get(each.round)}
        for each in store.tasks.rounds(task_id)[: summary["rounds"]]
    ]
    prepare_folder(out)
    if checkpoint is None:
        write_atomically(out / "result.csv", query_csv(summary.get("series") or [summary]))
    else:
        model = store.tasks.model(task_id)
        clusters = checkpoint.models if "clusters" in summary["strategy"] else []
        files = {"model": checkpoint.weights} | {
            f"cluster-{slot + 1}": each for slot, each in enumerate(clusters)
        }
        for name, weights in files.items():
            write_atomically(out / f"{name}.onnx", compiler.with_weights(model, weights))
    write_atomically(out / "rounds.jsonl", "".join(f"{json.dumps(each)}\n" for each in rounds).encode())
    write_atomically(out / "result.json", (json.dumps(summary, indent=2) + "\n").encode())
    write_report(out, summary, rounds)
    return summary
