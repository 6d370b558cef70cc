"""From a task file to a task that is ready to run."""

from dataclasses import dataclass
from pathlib import Path

from coordinator.compiler import CompiledModel, compile_model
from coordinator.store.store import Store
from coordinator.task import Task
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import MAX_SETTINGS_BYTES, parse_settings, require


@dataclass(frozen=True)
class Submission:
    task: Task
    compiled: CompiledModel

    def store(self, store: Store) -> str:
        """Returns the new task's id."""
        compiled = self.compiled
        return store.tasks.add(self.task, model=compiled.model, plan=compiled.plan, weights=compiled.weights)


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
    training, data = task.training, task.data
    compiled = compile_model(
        model,
        loss=task.model.loss,
        batch_size=training.batch_size,
        momentum=training.momentum,
        weight_decay=training.weight_decay,
        mean=data.mean or None,
        scale=data.scale or None,
    )
    require(
        data.fits(compiled.plan.input_shape),
        f"{source}: [data] gives examples of shape {data.example_shape}, but the model takes "
        f"{compiled.plan.input_shape}. Correct `features` or `window`, or the model.",
    )
    return Submission(task, compiled)
