"""Predictions for an application, from whichever model is current at that moment."""

import threading
from typing import Any

from numpy.typing import ArrayLike, NDArray

from edge_agent.core.errors import EdgefedError
from edge_agent.state.shelf import Shelf
from edge_agent.state.task_models import TaskModels
from edge_agent.training.inference import InferenceModel


class Predictions:
    def __init__(self, shelf: Shelf, task_models: TaskModels) -> None:
        self._shelf, self._task_models = shelf, task_models
        self._released: dict[str, tuple[object, InferenceModel]] = {}
        self._lock = threading.Lock()

    def predict(self, name: str, x: ArrayLike) -> NDArray[Any]:
        with self._lock:
            if not (model := self._released_model(name) or self._task_models.predictor(name)):
                raise EdgefedError(
                    f"This device has no model {name!r} yet. "
                    "One comes with a release, or a task's first round."
                )
            return model.predict(x)

    def _released_model(self, name: str) -> InferenceModel | None:
        """It looks at the file each time, so it also follows an agent in another process."""
        try:
            status = self._shelf.path(name).stat()
            stamp = (status.st_ino, status.st_mtime_ns)
            if name not in self._released or self._released[name][0] != stamp:
                self._released[name] = (stamp, InferenceModel(*self._shelf.load(name)))
        except FileNotFoundError:
            return None
        return self._released[name][1]
