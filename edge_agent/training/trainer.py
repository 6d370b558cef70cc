"""Trains, evaluates and predicts with a compiled plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from math import isfinite, prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core import plan as names
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.plan import SLICE_BYTES, Plan, Turn, Weights, numbered, require_shapes, unpack_plan_file
from edge_agent.core.scoring import Evaluation, Tally
from edge_agent.core.settings import require
from edge_agent.training.backbone import FeatureExtractor, Source
from edge_agent.training.buffers import Batch, State, aligned_zeros
from edge_agent.training.examples import Features, Inputs, Targets, carry_on, checked_targets
from edge_agent.training.runtime import Arrays
from edge_agent.training.steps import Machine, SlicedStep, Step, WholeStep


class Trainer:
    """A plan file brings its initial weights; with a bare `Plan`, call `set_weights` first.

    Given less than the plan's `memory_bytes`, it takes each batch in slices, if the plan allows.
    Data that doesn't fit the model raises SitOut and changes nothing. Use it from one thread at a time.
    """

    def __init__(self, plan: str | Path | Plan, *, threads: int = 1, memory_bytes: int | None = None) -> None:
        require(threads >= 1, f"threads must be at least 1, not {threads}.")
        plan, weights = (plan, None) if isinstance(plan, Plan) else _read_plan_file(Path(plan))
        self.plan = plan
        self.steps = self.rows_seen = 0
        """How much the latest fit did."""
        self._slicing = (
            plan.slicing if memory_bytes is not None and memory_bytes < plan.memory_bytes else None
        )
        self._state = State(plan, in_place=() if self._slicing else plan.updated_in_place)
        self._learning_rate, self._pull = aligned_zeros(()), aligned_zeros(())
        self._anchor = self._like_weights() if plan.terms.pulled else {}
        self._correction = self._like_weights() if plan.terms.corrected else {}
        self._machine = Machine(self._state, self._standing_inputs(), threads, plan.memory_bytes)
        self._extractor = plan.backbone and FeatureExtractor(plan.backbone, plan.inputs, threads)
        self._loaded: dict[Turn, Step] = {}
        self._step_for("all")
        self._has_weights = False
        self.set_local_weights(None)
        if weights is not None:
            self.set_weights(weights)

    @property
    def memory_bytes(self) -> int:
        """About how much this trainer needs, in slices or not."""
        return (self._slicing or self.plan).memory_bytes

    def set_weights(self, weights: Arrays) -> None:
        """Copies in the tensors that travel, and zeroes the optimiser's state."""
        self._set(weights, self.plan.shapes)
        self._has_weights = True

    def weights(self) -> Weights:
        self._require_weights()
        return self._copies(self.plan.shapes)

    def set_local_weights(self, weights: Arrays | None) -> None:
        """The same for the tensors that stay on the device. None gives them their initial values."""
        if weights is None:
            weights = {name: tensor.array() for name, tensor in self.plan.local_values.items()}
        self._set(weights, self.plan.local_shapes)

    def local_weights(self) -> Weights:
        return self._copies(self.plan.local_shapes)

    def fit(
        self,
        x: Inputs,
        y: ArrayLike | None = None,
        *,
        epochs: int = 1,
        learning_rate: float,
        shuffle: bool = True,
        seed: int | None = None,
        checkpoint: Callable[[], None] | None = None,
        pull: float = 0,
        anchor: Arrays | None = None,
        correction: Arrays | None = None,
        only: Literal["shared", "local"] | None = None,
        enough: Callable[[], bool] | None = None,
    ) -> float:
        """Returns the mean loss over the rows seen, each taken just before its step.

        `checkpoint` is called before every step. It may block to pause, or raise to stop.
        `enough` is asked after every step, and ends the fit early.
        A tensor that `anchor` leaves out is anchored where it starts, and one that `correction` leaves out
        has none. These, `pull` and `only` need a plan compiled with the matching `LocalTerms`.
        """
        self._require_weights()
        self.steps = self.rows_seen = 0
        require(epochs >= 1, f"epochs must be at least 1, not {epochs}.")
        require(
            isfinite(learning_rate) and learning_rate >= 0, "learning_rate must be finite and not negative."
        )
        self._learning_rate[...] = learning_rate
        self._set_terms(pull, anchor or {}, correction or {})
        step, checkpoint = self._step_for(only or "all"), checkpoint or carry_on
        features = self._features(x)
        targets = checked_targets(features, self.plan.scoring, y, checkpoint)
        source = self._source(features, checkpoint, keep=not self._slicing)
        random, total = np.random.default_rng(seed), 0.0
        orders = (random.permutation(len(features)) if shuffle else None for _ in range(epochs))
        for rows, labels in _batches(features, source, targets, self.plan.batch_size, orders):
            checkpoint()
            total += step(rows, labels, random) * len(rows)
            self.steps += 1
            self.rows_seen += len(rows)
            if enough and enough():
                break
        return total / self.rows_seen

    def predict(self, x: Inputs) -> NDArray[np.float32]:
        """What the saved model outputs, with its final Sigmoid or Softmax if it has one."""
        self._require_weights()
        features = self._features(x)
        features.check_all()
        blank = np.zeros(prod(self.plan.scoring.target_shape))
        targets = np.broadcast_to(blank, (len(features), blank.size))
        return np.concatenate([part for part, _ in self._forward(names.OUTPUT, features, targets, carry_on)])

    def evaluate(
        self, x: Inputs, y: ArrayLike | None = None, *, checkpoint: Callable[[], None] | None = None
    ) -> Evaluation:
        self._require_weights()
        checkpoint = checkpoint or carry_on
        features = self._features(x)
        targets = checked_targets(features, self.plan.scoring, y, checkpoint)
        tally = Tally(self.plan.scoring)
        for scores, labels in self._forward(names.SCORES, features, targets, checkpoint):
            tally.add_losses(scores) if self.plan.loss == "model" else tally.add(scores, labels)
        return tally.evaluation()

    def _forward(
        self, name: str, features: Features, targets: Targets | NDArray[Any], checkpoint: Callable[[], None]
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """The named output and the targets, for as many batches at a time as make a slice."""
        batch, run, outputs = self._forward_call
        source = self._source(features, checkpoint, keep=False)
        at_once = max(1, SLICE_BYTES // outputs[name].nbytes) * batch.size
        for x, y in _batches(features, source, targets, batch.size, [None], at_once):
            result = np.empty((len(x), *outputs[name].shape[1:]), np.float32)
            for start in range(0, len(x), batch.size):
                checkpoint()
                part = slice(start, start + batch.size)
                batch.load_features(x[part])
                batch.load_targets(y[part])
                run()
                result[part] = outputs[name][: len(x) - start]
            yield result, y

    @cached_property
    def _forward_call(self) -> tuple[Batch, Callable[[], None], Arrays]:
        """Made on first use, since most devices only train."""
        plan = self.plan
        batch = Batch(plan, plan.slicing.rows if plan.slicing else plan.batch_size)
        outputs = {
            names.OUTPUT: aligned_zeros((batch.size, *plan.output_shape)),
            names.SCORES: aligned_zeros((batch.size, 1 if plan.loss == "model" else prod(plan.output_shape))),
        }
        return batch, self._machine.load(plan.forward_graph, batch.inputs, outputs), outputs

    def _step_for(self, turn: Turn) -> Step:
        require(turn in self.plan.step_graphs, f"This plan can't update only its {turn} weights.")
        if turn not in self._loaded:
            self._loaded[turn] = (
                SlicedStep(self.plan, self._slicing, self._machine, turn)
                if self._slicing
                else WholeStep(self.plan, self._machine, turn)
            )
        return self._loaded[turn]

    def _features(self, x: Inputs) -> Features:
        return Features(self.plan.inputs, x, self.plan.index_limits, width=prod(self.plan.feature_shape))

    def _source(self, features: Features, checkpoint: Callable[[], None], *, keep: bool) -> Source:
        if self._extractor:
            return self._extractor.source(features, checkpoint, keep=keep)
        return features.__getitem__

    def _standing_inputs(self) -> Arrays:
        return (
            {names.LEARNING_RATE: self._learning_rate, names.PULL: self._pull}
            | numbered("anchor", self._anchor.values())
            | numbered("correction", self._correction.values())
            | numbered("constant", (tensor.array() for tensor in self.plan.constants))
        )

    def _set_terms(self, pull: float, anchor: Arrays, correction: Arrays) -> None:
        require(not (pull or anchor) or bool(self._anchor), "A pull needs a `pulled` plan.")
        self._pull[...] = pull
        require(not correction or bool(self._correction), "A correction needs a `corrected` plan.")
        weights = self._state.weights
        for given in (anchor, correction):
            require_shapes(given, {name: weights[name].shape for name in given if name in weights})
        for name, buffer in self._anchor.items():
            buffer[...] = anchor.get(name, weights[name])
        for name, buffer in self._correction.items():
            buffer[...] = correction.get(name, 0)

    def _set(self, weights: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> None:
        require_shapes(weights, shapes)
        buffers = self._state.weights
        for name in shapes:
            buffers[name][...] = weights[name]
        self._state.reset_optimizer()

    def _copies(self, shapes: Mapping[str, tuple[int, ...]]) -> Weights:
        return {name: buffer.copy() for name, buffer in self._state.weights.items() if name in shapes}

    def _like_weights(self) -> Weights:
        return {name: aligned_zeros(buffer.shape) for name, buffer in self._state.weights.items()}

    def _require_weights(self) -> None:
        require(self._has_weights, "This trainer has no weights yet. Call set_weights first.")


def _batches(
    features: Features,
    source: Source,
    targets: Targets | NDArray[Any],
    size: int,
    orders: Iterable[NDArray[np.int64] | None],
    at_once: int | None = None,
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """An epoch for each order. Rows are converted many batches at a time, and given `at_once` or by batch."""
    step = at_once or size
    for order in orders:
        for part in features.slices(size):
            rows = part if order is None else order[part]
            x, y = source(rows), targets[rows]
            for start in range(0, len(x), step):
                yield x[start : start + step], y[start : start + step]


def _read_plan_file(path: Path) -> tuple[Plan, Weights]:
    try:
        return unpack_plan_file(path.read_bytes())
    except OSError as error:
        raise EdgefedError(f"Can't read the plan {path}: {error.strerror}. Check the path.") from error
    except BadMessage as error:
        raise EdgefedError(
            f"{path} is not a plan, or is damaged. Make one with compile_model(...).save(path)."
        ) from error
