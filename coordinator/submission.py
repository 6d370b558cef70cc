"""From a task file to a task that is ready to run."""

from dataclasses import dataclass, replace
from pathlib import Path

from coordinator.compiler import CompiledModel
from coordinator.compiler.settings import compile_task
from coordinator.forecast import describe_forecast, settle
from coordinator.store.store import Store
from coordinator.task import Task
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import MAX_SETTINGS_BYTES, parse_settings, require


@dataclass(frozen=True)
class Submission:
    task: Task
    compiled: CompiledModel

    def settled(self, fleet_size: int) -> "Submission":
        return replace(self, task=settle(self.task, self.compiled.plan, fleet_size=fleet_size))

    def forecast(self, fleet_size: int) -> str:
        return describe_forecast(self.settled(fleet_size).task, self.compiled.plan, self.compiled.weights)

    def store(self, store: Store) -> str:
        """Returns the new task's id."""
        compiled, task = self.compiled, self.settled(store.devices.count_with(self.task.training.labels)).task
        return store.tasks.add(task, model=compiled.model, plan=compiled.plan, weights=compiled.weights)


def read_submission(path: Path) -> Submission:
    try:
        with path.open("rb") as file:
            task = parse_settings(file.read(MAX_SETTINGS_BYTES + 1), Task, source=str(path))
    except OSError as error:
        raise EdgefedError(
            f"The task file {path} can't be read: {error.strerror}. Check the path."
        ) from error
    model = path.parent / Path(task.model.file).expanduser()
    require(
        model.is_file(),
        f"{path}: `model.file` names {model}, which doesn't exist. "
        "Give its path from the task file's folder.",
    )
    return prepare(task, model, source=str(path))


def prepare(task: Task, model: Path | bytes, *, source: str) -> Submission:
    try:
        return Submission(task, compile_task(model, task.model, task.training, task.data))
    except EdgefedError as error:
        raise EdgefedError(f"{source}: {error}") from error
