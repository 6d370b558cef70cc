"""The latest global model of each task that the device has trained for, to predict with."""

import threading
from hashlib import sha256
from pathlib import Path

from edge_agent.core.plan import Plan, Weights, pack_plan_file, unpack_plan_file
from edge_agent.host.files import keep_newest, write_atomically
from edge_agent.training.trainer import Trainer

KEPT_MODELS = 8


class TaskModels:
    """Models stay in memory while rounds follow each other, which spares the SD card."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: dict[str, tuple[Plan, Weights]] = {}
        self._in_use: dict[str, Trainer] = {}
        self._lock = threading.Lock()

    def remember(self, task: str, plan: Plan, weights: Weights) -> None:
        with self._lock:
            self._unsaved[task] = (plan, weights)
            self._in_use.pop(task, None)

    def predictor(self, task: str) -> Trainer | None:
        """One that holds the latest model, and that training never touches."""
        with self._lock:
            if task not in self._in_use and (task in self._unsaved or self._path(task).exists()):
                plan, weights = self._unsaved.get(task) or unpack_plan_file(self._path(task).read_bytes())
                self._in_use[task] = Trainer(plan)
                self._in_use[task].set_weights(weights)
            return self._in_use.get(task)

    def save(self) -> None:
        with self._lock:
            while self._unsaved:
                task, model = self._unsaved.popitem()
                self._folder.mkdir(exist_ok=True)
                write_atomically(self._path(task), pack_plan_file(*model))
            keep_newest(self._folder.glob("*.plan"), KEPT_MODELS)

    def _path(self, task: str) -> Path:
        """A task's name comes from outside, so it never becomes part of a path."""
        return self._folder / f"{sha256(task.encode()).hexdigest()[:32]}.plan"
