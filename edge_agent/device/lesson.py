"""A device's trainer, rows and memories, as the learning rules see them."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from edge_agent.core.learning.lesson import UNBENT, Bend, Fit, Rows, difference
from edge_agent.core.plan import Weights
from edge_agent.core.protocol.work import Method
from edge_agent.core.scoring import Evaluation
from edge_agent.data import Examples
from edge_agent.device.memories import Memories
from edge_agent.training.trainer import Trainer

_LOCAL = "local weights"


class LocalLesson:
    def __init__(
        self,
        trainer: Trainer,
        method: Method,
        memories: Memories,
        *,
        load: Callable[..., Examples],
        seed: int,
        checkpoint: Callable[[], None],
        out_of_time: Callable[[], bool],
    ) -> None:
        """`out_of_time` is asked after every step."""
        self.statistics, self.random = trainer.plan.statistics, np.random.default_rng(seed)
        self.rate, self.momentum, self.epochs = method.learning_rate, method.momentum, method.epochs
        self.method, self.trainer, self._memories, self._load = method, trainer, memories, load
        self._checkpoint, self._out_of_time = checkpoint, out_of_time
        trainer.set_local_weights(None)
        kept = self.recall(_LOCAL, trainer.local_weights()) if trainer.plan.local_shapes else {}
        self.untrained = kept is None
        """Whether the tensors that stay on the device still have their initial values."""
        if kept:
            trainer.set_local_weights(kept)

    @cached_property
    def _data(self) -> Examples:
        return self._load()

    @property
    def examples(self) -> int:
        return len(self._data.x)

    def fit(
        self,
        start: Weights,
        bend: Bend = UNBENT,
        *,
        epochs: int | None = None,
        rate: float | None = None,
        only: Literal["shared", "local"] | None = None,
    ) -> Fit:
        trainer, epochs = self.trainer, epochs or self.epochs
        trainer.set_weights(start)
        loss = trainer.fit(
            self._data.x,
            self._data.y,
            epochs=epochs,
            learning_rate=rate or self.rate,
            seed=self._seed(),
            checkpoint=self._checkpoint,
            only=only,
            enough=self._out_of_time,
            **vars(bend),
        )
        return self._fit(trainer.weights(), loss, trainer.steps, epochs)

    def loss(self, weights: Weights) -> float:
        self.trainer.set_weights(weights)
        return self.trainer.evaluate(self._data.x, self._data.y, checkpoint=self._checkpoint).loss

    def batches(self) -> Iterator[Rows]:
        size = self.trainer.plan.batch_size
        self._batch_losses: list[tuple[float, int]] = []
        self._late = False
        for _ in range(self.epochs):
            for rows in np.split(self.random.permutation(self.examples), range(size, self.examples, size)):
                yield rows
                self._batch_losses.append((self._step_loss, len(rows)))
                if self._late:
                    return

    def step(self, weights: Weights, rows: Rows, rate: float) -> Weights:
        self.trainer.set_weights(weights)
        x, y = self._data.x[rows], self._data.y[rows]
        self._step_loss = self.trainer.fit(
            x, y, learning_rate=rate, seed=self._seed(), checkpoint=self._checkpoint
        )
        self._late = self._out_of_time()
        return difference(self.trainer.weights(), weights)

    def conclude(self, weights: Weights) -> Fit:
        losses, rows = zip(*self._batch_losses, strict=True)
        return self._fit(weights, float(np.average(losses, weights=rows)), len(rows), self.epochs)

    def score_held_out(self, weights: Weights) -> Evaluation:
        self.trainer.set_weights(weights)
        held_out = self._load(part="holdout")
        return self.trainer.evaluate(held_out.x, held_out.y, checkpoint=self._checkpoint)

    def recall(self, what: str, like: Weights, lineage: str = "") -> Weights | None:
        return self._memories.recall(what, like, lineage)

    def keep(self, what: str, weights: Weights, lineage: str = "") -> None:
        self._memories.keep(what, weights, lineage)

    def keep_local_weights(self) -> None:
        if self.trainer.plan.local_shapes:
            self.keep(_LOCAL, self.trainer.local_weights())

    def _fit(self, weights: Weights, loss: float, steps: int, epochs: int) -> Fit:
        self._memories.note_loss(loss)
        return Fit(
            weights, loss, steps, steps / (epochs * math.ceil(self.examples / self.trainer.plan.batch_size))
        )

    def _seed(self) -> int:
        return int(self.random.integers(2**63))
