"""Several RUN folders side by side."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coordinator.overview.summary import FORMAT_VERSION
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.tables import size, table


@dataclass(frozen=True)
class Effort:
    """What a run had used by some round."""

    rounds: int
    seconds: float | None
    bytes_up: int
    bytes_down: int
    epsilon: float | None


@dataclass(frozen=True)
class Standing:
    """Scores are those of the last evaluation on the devices' held-out rows."""

    run: str
    loss: float | None
    accuracy: float | None
    accuracy_spread: float | None
    accuracy_worst_tenth: float | None
    backdoor_success: float | None
    total: Effort
    to_target: Effort | None


def standing(run: Path, target: float | None) -> Standing:
    """`target` is an accuracy to reach or, for a model that has none, a loss to fall to."""
    try:
        summary = json.loads((run / "result.json").read_bytes())
        rounds = [json.loads(line) for line in (run / "rounds.jsonl").read_bytes().splitlines()]
        require(
            summary["format"] <= FORMAT_VERSION, f"{run} was written by a newer edgefed. Upgrade this one."
        )
        require("parameters" in summary, f"{run} holds a query's results. Compare training runs.")
        return _standing(run, summary, rounds, target)
    except OSError as error:
        raise EdgefedError(f"{error.filename} can't be read: {error.strerror}. Name a RUN folder.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EdgefedError(f"The results in {run} are damaged ({error!r:.100}). Write them again.") from error


def _standing(
    run: Path, summary: dict[str, Any], rounds: list[dict[str, Any]], target: float | None
) -> Standing:
    scores = summary["evaluation"] or {}
    to_target = None
    if target is not None:
        require(bool(scores), f"{run} was never evaluated, so it has no target. Set `holdout` in [data].")
        require(
            scores["accuracy"] is None or target <= 1,
            f"--target is an accuracy from 0 to 1, such as 0.97, not {target:g}.",
        )
        reached = (count for count, row in enumerate(rounds, 1) if _reaches(row["evaluation"], target))
        if count := next(reached, 0):
            to_target = _effort(rounds[:count], rounds[count - 1]["epsilon"])
    return Standing(
        str(run),
        scores.get("loss"),
        scores.get("accuracy"),
        scores.get("accuracy_spread"),
        scores.get("accuracy_worst_tenth"),
        summary.get("backdoor_success"),
        _effort(rounds, summary["epsilon"]),
        to_target,
    )


def _reaches(scores: dict[str, Any] | None, target: float) -> bool:
    if not scores:
        return False
    return bool(scores["loss"] <= target if scores["accuracy"] is None else scores["accuracy"] >= target)


def _effort(rounds: list[dict[str, Any]], epsilon: float | None) -> Effort:
    paid_for = [*rounds, *(row["evaluation"] for row in rounds if row["evaluation"])]
    up, down = (sum(row[key] for row in paid_for) for key in ("bytes_up", "bytes_down"))
    return Effort(rounds[-1]["round"], rounds[-1].get("elapsed"), up, down, epsilon)


def render_standings(standings: Sequence[Standing], target: float | None) -> str:
    text, unscored = table(tabulate(standings, target)), any(each.loss is None for each in standings)
    return text + ("\nA run is scored only if its task sets `holdout` in [data]." if unscored else "")


def tabulate(standings: Sequence[Standing], target: float | None) -> list[Sequence[str]]:
    """The header, and a row for each run. A column that no run has a figure for is left out."""
    columns: dict[str, Callable[[Standing], str]] = {
        "RUN": lambda each: each.run,
        "ACCURACY": lambda each: _figure(each.accuracy, ".2%"),
        "SPREAD": lambda each: _figure(each.accuracy_spread, ".2%"),
        "WORST TENTH": lambda each: _figure(each.accuracy_worst_tenth, ".1%"),
        "LOSS": lambda each: _figure(each.loss, ".4g"),
        "BACKDOOR": lambda each: _figure(each.backdoor_success, ".1%"),
        "ROUNDS": lambda each: str(each.total.rounds),
        "TIME": lambda each: _duration(each.total.seconds),
        "UP": lambda each: size(each.total.bytes_up),
        "DOWN": lambda each: size(each.total.bytes_down),
        "EPSILON": lambda each: _figure(each.total.epsilon, ".3g"),
    }
    if target is not None:
        columns[f"ROUNDS TO {target:g}"] = lambda each: (
            str(each.to_target.rounds) if each.to_target else "never"
        )
        columns[f"TIME TO {target:g}"] = lambda each: _duration(
            each.to_target.seconds if each.to_target else None
        )
    cells = [[heading, *map(cell, standings)] for heading, cell in columns.items()]
    return list(zip(*(column for column in cells if set(column[1:]) != {"-"}), strict=True))


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"
