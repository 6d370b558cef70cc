"""report.html: the dashboard's charts in one file, which needs no server and no network."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coordinator.dashboard.charts import comparison_charts
from coordinator.dashboard.rendering import render
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.files import write_atomically

MOST_POINTS = 2000

Row = dict[str, Any]


def write_report(out: Path, summary: Row, rounds: Sequence[Row]) -> None:
    """Takes what result.json and rounds.jsonl hold."""
    _write(out, "report.html", title=summary["name"], summary=summary, history=_history(rounds))


def write_comparison(
    out: Path, runs: Sequence[Path], header: Sequence[str], rows: Sequence[Sequence[object]]
) -> None:
    """Writes report.html in `out`: the table as it is given, and charts with a line for each RUN folder."""
    require(
        not (out / "result.json").exists(),
        f"{out} holds a run, whose own report this would replace. Name another folder with --out.",
    )
    names = [run.resolve().name for run in runs]
    names = names if len(set(names)) == len(names) else list(map(str, runs))
    histories = {name: _history(_read_rounds(run)) for name, run in zip(names, runs, strict=True)}
    step = max((history["step"] for history in histories.values()), default=1)
    drawn = comparison_charts(histories)
    _write(out, "comparison.html", title="Comparison", header=header, rows=rows, drawn=drawn, step=step)


def _write(out: Path, template: str, **values: object) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / "report.html", render(template, written=time.time(), **values).encode())


def _read_rounds(run: Path) -> list[Row]:
    path, cure = run / "rounds.jsonl", "Name a folder that `demo`, `simulate` or `results` wrote."
    try:
        rounds = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except OSError as error:
        raise EdgefedError(f"{path} can't be read: {error.strerror}. {cure}") from error
    except ValueError as error:
        raise EdgefedError(f"{path} isn't lines of JSON. {cure}") from error
    needed = {"round", "devices", "bytes_up", "bytes_down"}
    if not all(isinstance(row, dict) and row.keys() >= needed for row in rounds):
        raise EdgefedError(f"{path} has a line that isn't a round. {cure}")
    return rounds


def _history(rounds: Sequence[Row]) -> Row:
    evaluations = [row["evaluation"] for row in rounds if row.get("evaluation")]
    return {"step": _step(rounds), "rounds": _thinned(rounds), "evaluations": _thinned(evaluations)}


def _thinned(rows: Sequence[Row]) -> list[Row]:
    return [*rows[: -1 : _step(rows)], *rows[-1:]]


def _step(rows: Sequence[Row]) -> int:
    return max(1, math.ceil(len(rows) / MOST_POINTS))
