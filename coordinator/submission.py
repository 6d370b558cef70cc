"""From a task file to a task that is ready to run."""

import re
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coordinator.forecast import describe_forecast, describe_query
from coordinator.query_task import DEFAULT_PRIVACY, QueryTask
from coordinator.settling import settle
from coordinator.simulation_settings import SimulationSettings
from coordinator.store.store import Store
from coordinator.task import Task
from edge_agent.core.errors import EdgefedError
from edge_agent.core.queries.query import MAX_BINS
from edge_agent.core.scoring import has_accuracy
from edge_agent.core.settings import MAX_SETTINGS_BYTES, read_tables, require, settings_from

if TYPE_CHECKING:
    from coordinator.compiler import CompiledModel


@dataclass(frozen=True)
class TrainingSubmission:
    task: Task
    compiled: "CompiledModel"

    def for_fleet_of(self, devices: int) -> "TrainingSubmission":
        """For a fleet that can't grow, where waiting for a fuller round would be pointless."""
        training = self.task.training
        return replace(
            self,
            task=replace(
                self.task,
                training=replace(training, devices_per_round=min(training.devices_per_round, devices)),
            ),
        )

    def forecast(self, fleet_size: int) -> str:
        plan = self.compiled.plan
        task = settle(self.task, plan, fleet_size=fleet_size)
        return describe_forecast(task, plan, self.compiled.weights, fleet_size=fleet_size)

    def store(self, store: Store, *, fleet_size: int | None = None) -> str:
        """Returns the new task's id. Left out, the fleet is the devices that are enrolled."""
        model, plan, weights = self.compiled.model, self.compiled.plan, self.compiled.weights
        task = settle(
            self.task, plan, fleet_size=fleet_size or store.devices.count_with(self.task.cohort.labels)
        )
        return store.tasks.add_training(task, model=model, plan=plan, weights=weights)


@dataclass(frozen=True)
class QuerySubmission:
    task: QueryTask

    def for_fleet_of(self, devices: int) -> "QuerySubmission":
        """For a fleet whose data can't change, where a series has nothing to wait for."""
        query = self.task.query
        if not query.every:
            return self
        require(bool(query.repeats), "Here a series would never end. Give it `repeats` in [query].")
        return QuerySubmission(replace(self.task, query=replace(query, every=1)))

    def forecast(self, fleet_size: int) -> str:
        return describe_query(self.task, fleet_size)

    def store(self, store: Store) -> str:
        self.task.require_enough(store.devices.count_with(self.task.query.labels))
        return store.tasks.add_query(self.task)


Submission = TrainingSubmission | QuerySubmission


def read_submission(path: Path) -> Submission:
    try:
        with path.open("rb") as file:
            tables = read_tables(file.read(MAX_SETTINGS_BYTES + 1), source=str(path))
    except OSError as error:
        raise EdgefedError(
            f"The task file {path} can't be read: {error.strerror}. Check the path."
        ) from error
    return submission_from(tables, path.parent, source=str(path))


def submission_from(tables: Mapping[str, Any], folder: Path, *, source: str) -> Submission:
    """A model's path is taken from `folder`."""
    if "query" in tables:
        return QuerySubmission(
            settings_from(tables, QueryTask, source=source, defaults={"privacy": DEFAULT_PRIVACY})
        )
    task = settings_from(tables, Task, source=source)
    model = folder / Path(task.model.file).expanduser()
    require(
        model.is_file(),
        f"{source}: `model.file` names {model}, which doesn't exist. "
        "Give its path from the task file's folder.",
    )
    return prepare(task, model, source=source)


def note_unused_simulation(submission: Submission) -> None:
    if isinstance(submission.task, Task) and submission.task.simulation != SimulationSettings():
        print("[simulation] is ignored: only `edgefed simulate` uses it.", file=sys.stderr)


def query_tables(kind: str, dataset: str, column: str | None, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A task for a query that has no file. Keys that are None or empty are left out."""
    given = plain({"kind": kind, "column": column, **keys})
    query = {key: value for key, value in given.items() if value not in (None, [])}
    if "range" in query and len(bins := np.atleast_1d(query.get("bins", []))) == 1:
        query["bins"] = _even_edges(bins[0], query.pop("range"))
    return {
        "name": query.pop("name", f"{kind}-{secrets.token_hex(3)}"),
        "data": {
            "name": re.sub(r"\.(csv|tsv)$", "", dataset, flags=re.IGNORECASE),
            "columns": query.pop("header", []),
        },
        "privacy": {key: query.pop(key) for key in ("epsilon", "delta") if key in query},
        "query": query,
    }


def _even_edges(count: Any, ends: Any) -> list[float]:
    """As `numpy.histogram` makes them from a number of bins and a range."""
    require(
        count in range(1, MAX_BINS + 1) and np.shape(ends) == (2,),
        f"With a `range` of two numbers, `bins` is how many there are, from 1 to {MAX_BINS:,}.",
    )
    return [float(f"{edge:.15g}") for edge in np.linspace(ends[0], ends[1], int(count) + 1)]


def prepare(task: Task, model: Path | bytes, *, source: str) -> TrainingSubmission:
    try:
        compiled = task.compile(model)
    except EdgefedError as error:
        raise EdgefedError(f"{source}: {error}") from error
    classes = compiled.plan.scoring.classes if task.model.loss == "cross_entropy" else 2
    require(
        not has_accuracy(task.model.loss) or len(task.data.classes) <= classes,
        f"{source}: `classes` lists {len(task.data.classes)}, but the model tells {classes} apart. "
        "Correct one of them.",
    )
    return TrainingSubmission(task, compiled)


def plain(value: Any) -> Any:
    """Tuples, ranges, paths and numpy's arrays and numbers, as TOML would give them."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
