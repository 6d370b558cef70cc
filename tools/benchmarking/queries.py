"""Runs both ends of a query in memory, with the noise that a fully attended sum would carry."""

import csv
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_agent.core.queries import Inquiry, Query, Question, Rows, answer

RHO = {1: 0.02436, 4: 0.311}
"""By epsilon, at delta 1e-6."""
FULL_ATTENDANCE = math.sqrt(1 / 0.7)

Device = Mapping[str, Sequence[Any]]
Totals = dict[str, np.ndarray]


def rows_of(question: Question, device: Device) -> list[Rows]:
    """A category is given as its place."""
    columns = {
        column: np.array(device[column.name], object if column.form == "text" else float)
        for column in question.columns
    }
    return [Rows(len(next(iter(device.values()))), columns)]


@dataclass
class Fleet:
    """`copies[i]` devices hold the rows of `devices[i]`."""

    devices: Sequence[Device]
    copies: Sequence[int] | None = None

    @classmethod
    def of_values(cls, values: Sequence[Any]) -> "Fleet":
        """A device for each value, in column x."""
        counts = Counter(values)
        return cls([{"x": [value]} for value in counts], list(counts.values()))

    @property
    def size(self) -> int:
        return sum(self.copies) if self.copies else len(self.devices)

    def totals(self, question: Question, random: np.random.Generator) -> Totals:
        totals = {name: np.zeros(measure.size, np.int64) for name, measure in question.measures.items()}
        for device, copies in zip(self.devices, self.copies or [1] * self.size, strict=True):
            for name, values in answer(question, rows_of(question, device), random.bytes).items():
                totals[name] += copies * values
        return totals


def ask(
    query: Query,
    fleet: Fleet,
    *,
    rho: float | None = None,
    seed: int = 0,
    gather: Callable[[Question, np.random.Generator], Totals] | None = None,
) -> dict[str, Any]:
    """Exact without `rho`."""
    random = np.random.default_rng(seed)
    inquiry = Inquiry(query, noised=rho is not None, asked_at=1.75e9, seed=random.bytes(16))
    while question := inquiry.question:
        totals = (gather or fleet.totals)(question, random)
        stage_rho = (rho or math.inf) / inquiry.stages
        deviations = {
            name: FULL_ATTENDANCE * measure.sensitivity / math.sqrt(2 * stage_rho * measure.share)
            for name, measure in question.measures.items()
        }
        noised = {
            name: total + np.rint(random.normal(0, deviations[name], len(total))).astype(np.int64)
            for name, total in totals.items()
        }
        inquiry.conclude(noised, deviations, fleet.size)
    return inquiry.result()


def repeat(query: Query, fleet: Fleet, rho: float, trials: int) -> list[dict[str, Any]]:
    """For a kind of one stage that takes no public seed: devices answer once, and the noise is redrawn."""
    question = Question(query=query, noised=True, asked_at=1.75e9, seed=b"")
    totals = fleet.totals(question, np.random.default_rng(0))
    return [ask(query, fleet, rho=rho, seed=seed, gather=lambda *_: totals) for seed in range(trials)]


def coverage(
    results: Sequence[dict[str, Any]], truth: Callable[[dict[str, Any]], Mapping[str, float]]
) -> float:
    """The share of intervals that hold the truth, among the figures for which `truth` has one."""
    hits = [
        figure["low"] <= truths[figure["label"]] <= figure["high"]
        for result in results
        for truths in [truth(result)]
        for figure in result["figures"]
        if figure["label"] in truths
    ]
    return float(np.mean(hits))


def read_frequencies(folder: Path) -> Counter[str]:
    """From lines of "word count" in a .txt file, or the columns Emoji and Occurrences of a .csv file."""
    path = next(path for path in sorted(folder.iterdir()) if path.suffix in (".txt", ".csv"))
    lines = path.read_text(encoding="utf-8").splitlines()
    if path.suffix == ".csv":
        return Counter({row["Emoji"]: int(row["Occurrences"]) for row in csv.DictReader(lines)})
    return Counter({word: int(count) for word, count in map(str.split, lines)})


def draw_strings(frequencies: Counter[str], devices: int, *, seed: int) -> list[str]:
    chances = np.array(list(frequencies.values())) / frequencies.total()
    return list(map(str, np.random.default_rng([seed, 1]).choice(list(frequencies), devices, p=chances)))
