"""Trains, evaluates and predicts with a compiled plan."""

from collections.abc import Callable, Mapping
from functools import cached_property
from math import isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core import plan as names
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.plan import Plan, Weights, require_shapes, unpack_plan_file
from edge_agent.core.scoring import Evaluation, Tally
from edge_agent.core.settings import require
from edge_agent.training.buffers import Batch, aligned_zeros
from edge_agent.training.examples import Features, carry_on, checked_examples
from edge_agent.training.runtime import BoundCall, Session


class Trainer:
    """A plan file brings its initial weights; with a bare `Plan`, call `set_weights` first.

    Data that doesn't fit the model raises SitOut and changes nothing. Use it from one thread at a time.
    """

    def __init__(self, plan: str | Path | Plan, *, threads: int = 1) -> None:
        require(threads >= 1, f"threads must be at least 1, not {threads}.")
        self.plan, weights = (plan, None) if isinstance(plan, Plan) else _read_plan_file(Path(plan))
        self._threads = threads
        session = Session(self.plan.step_graph, threads=threads)
        self._batch = Batch(self.plan)
        self._learning_rate = aligned_zeros(())
        # A step reads one copy of the state and writes the other, so weights never pass through Python.
        self._states = [[aligned_zeros(shape) for shape in self.plan.state_shapes] for _ in range(2)]
        self._steps = [self._bind_step(session, side) for side in range(2)]
        self._side = 0
        self._has_weights = False
        if weights is not None:
            self.set_weights(weights)

    def set_weights(self, weights: Mapping[str, NDArray[Any]]) -> None:
        """Copies the weights in, and zeroes the optimiser's state."""
        require_shapes(weights, self.plan.shapes)
        state = self._states[self._side]
        for buffer, name in zip(state, self.plan.shapes, strict=False):
            buffer[...] = weights[name]
        for buffer in state[len(weights) :]:
            buffer.fill(0)
        self._has_weights = True

    def weights(self) -> Weights:
        self._require_weights()
        state = self._states[self._side]
        return {name: buffer.copy() for name, buffer in zip(self.plan.shapes, state, strict=False)}

    def fit(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        epochs: int = 1,
        learning_rate: float,
        shuffle: bool = True,
        seed: int | None = None,
        checkpoint: Callable[[], None] | None = None,
    ) -> float:
        """Returns the mean loss over all rows and epochs, each taken just before its step.

        `checkpoint` is called before every step. It may block to pause, or raise to stop.
        """
        self._require_weights()
        require(epochs >= 1, f"epochs must be at least 1, not {epochs}.")
        require(
            isfinite(learning_rate) and learning_rate >= 0, "learning_rate must be finite and not negative."
        )
        checkpoint = checkpoint or carry_on
        features, targets = checked_examples(self.plan.inputs, self.plan.scoring, x, y, checkpoint)
        self._learning_rate[...] = learning_rate
        random = np.random.default_rng(seed)
        total = 0.0
        for _ in range(epochs):
            order = random.permutation(len(features)) if shuffle else None
            for part in features.slices(self.plan.batch_size):
                rows = part if order is None else order[part]
                total += self._train_on(features[rows], targets[rows], checkpoint)
        return total / (epochs * len(features))

    def predict(self, x: ArrayLike) -> NDArray[np.float32]:
        """What the saved model outputs, with its final Sigmoid or Softmax if it has one."""
        self._require_weights()
        features = Features(self.plan.inputs, x)
        output = np.empty((len(features), *self.plan.output_shape), np.float32)
        for part in features.slices(self.plan.batch_size):
            features.check(part)
            for rows in self._batch.load_each(features[part]):
                output[part][rows] = self._forward(names.OUTPUT, rows)
        return output

    def evaluate(
        self, x: ArrayLike, y: ArrayLike, *, checkpoint: Callable[[], None] | None = None
    ) -> Evaluation:
        self._require_weights()
        checkpoint = checkpoint or carry_on
        features, targets = checked_examples(self.plan.inputs, self.plan.scoring, x, y, checkpoint)
        tally = Tally(self.plan.scoring)
        for part in features.slices(self.plan.batch_size):
            labels = targets[part]
            for rows in self._batch.load_each(features[part], labels):
                checkpoint()
                tally.add(self._forward(names.SCORES, rows), labels[rows])
        return tally.evaluation()

    def _train_on(
        self, features: NDArray[Any], targets: NDArray[Any], checkpoint: Callable[[], None]
    ) -> float:
        losses = np.empty((len(features), 1), np.float32)
        for rows in self._batch.load_each(features, targets):
            checkpoint()
            self._steps[self._side]()
            self._side ^= 1
            losses[rows] = self._batch.row_losses[: rows.stop - rows.start]
        return float(losses.sum(dtype=np.float64))

    def _forward(self, name: str, rows: slice) -> NDArray[Any]:
        calls, outputs = self._forward_calls
        calls[self._side]()
        return outputs[name][: rows.stop - rows.start]

    @cached_property
    def _forward_calls(self) -> tuple[list[BoundCall], dict[str, NDArray[Any]]]:
        """Made on first use, since most devices only train."""
        plan = self.plan
        session = Session(plan.forward_graph, threads=self._threads)
        outputs = {
            names.OUTPUT: aligned_zeros((plan.batch_size, *plan.output_shape)),
            names.SCORES: aligned_zeros((plan.batch_size, prod(plan.output_shape))),
            names.ROW_LOSSES: self._batch.row_losses,
        }
        calls = [session.bind(self._inputs(state[: len(plan.shapes)]), outputs) for state in self._states]
        return calls, outputs

    def _bind_step(self, session: Session, side: int) -> BoundCall:
        inputs = self._inputs(self._states[side])
        inputs |= {names.ROW_WEIGHTS: self._batch.row_weights, names.LEARNING_RATE: self._learning_rate}
        outputs = {names.next_state_name(index): array for index, array in enumerate(self._states[side ^ 1])}
        return session.bind(inputs, outputs | {names.ROW_LOSSES: self._batch.row_losses})

    def _inputs(self, state: list[NDArray[Any]]) -> dict[str, NDArray[Any]]:
        inputs = {names.state_name(index): array for index, array in enumerate(state)}
        return inputs | {names.FEATURES: self._batch.features, names.TARGETS: self._batch.targets}

    def _require_weights(self) -> None:
        require(self._has_weights, "This trainer has no weights yet. Call set_weights first.")


def _read_plan_file(path: Path) -> tuple[Plan, Weights]:
    try:
        return unpack_plan_file(path.read_bytes())
    except OSError as error:
        raise EdgefedError(f"Can't read the plan {path}: {error.strerror}. Check the path.") from error
    except BadMessage as error:
        raise EdgefedError(
            f"{path} is not a plan, or is damaged. Make one with compile_model(...).save(path)."
        ) from error
