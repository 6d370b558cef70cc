"""Runs a saved model as an application would, to try it out and to score it on local data."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.interface import Interface, Port, feed_for
from edge_agent.core.losses import Loss
from edge_agent.core.scoring import Evaluation, Tally
from edge_agent.training.examples import Features, Targets, carry_on, checked_targets
from edge_agent.training.runtime import Session

# Few enough that a large model's activations stay small, and that pauses come soon.
_ROWS_AT_ONCE = 32
# Layers that pool refuse a small image, so several lengths are tried for a symbolic axis.
_TRIAL_SIZES = (2, 64, 224)


class InferenceModel:
    """Raises SitOut if the model is unsafe or doesn't load."""

    def __init__(self, model: bytes, interface: Interface, *, threads: int = 1) -> None:
        self.interface = interface
        self._session = Session(model, threads=threads)

    def try_out(self) -> None:
        """Runs the model on made-up input, and raises SitOut unless it behaves as its interface says."""
        open_ended = any(None in port.shape[1:] for port in self.interface.inputs)
        *earlier, last = _TRIAL_SIZES if open_ended else _TRIAL_SIZES[:1]
        for size in earlier:
            try:
                return self._try_out(size)
            except SitOut:
                continue
        return self._try_out(last)

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """The first output, for any number of rows."""
        features = Features(self.interface.inputs, x)
        features.check_all()
        return np.concatenate([output for _, output in self._outputs(features, carry_on)])

    def evaluate(
        self,
        x: ArrayLike,
        y: ArrayLike | None,
        *,
        loss: Loss,
        ignored_label: int | None = None,
        checkpoint: Callable[[], None] | None = None,
    ) -> Evaluation:
        try:
            scoring = self.interface.scoring(loss, ignored_label)
        except EdgefedError as error:
            raise SitOut(Reason.BAD_PLAN, str(error)) from error
        checkpoint = checkpoint or carry_on
        features = Features(self.interface.features(loss), x)
        targets = checked_targets(features, scoring, y, checkpoint)
        tally = Tally(scoring, self.interface.ending)
        if loss == "model":
            for losses in self._own_losses(features, targets, checkpoint):
                tally.add_losses(losses)
            return tally.evaluation()
        for rows, output in self._outputs(features, checkpoint):
            _require_match(self.interface.outputs[0], output, rows_may_differ=True)
            tally.add(output, targets[rows])
        return tally.evaluation()

    def _outputs(
        self, features: Features, checkpoint: Callable[[], None]
    ) -> Iterator[tuple[slice, NDArray[Any]]]:
        for rows, count, filling in self._batches(len(features), checkpoint):
            output = self._run(feed_for(self.interface.inputs, features[rows][filling]))
            if np.shape(output)[:1] != (len(filling),):
                raise SitOut(Reason.BAD_PLAN, "The model doesn't give a row of output for each example.")
            yield rows, output[:count]

    def _own_losses(
        self, features: Features, targets: Targets, checkpoint: Callable[[], None]
    ) -> Iterator[NDArray[Any]]:
        """One for each example. Where the model gives only a batch's, its examples share it."""
        inputs = self.interface.features("model")
        labels = self.interface.inputs[len(inputs) :]
        for rows, count, filling in self._batches(len(features), checkpoint):
            feed = feed_for(inputs, features[rows][filling]) | feed_for(labels, targets[rows][filling])
            output = np.asarray(self._run(feed))
            by_row = output.reshape(len(filling) if output.shape[:1] == (len(filling),) else 1, -1)
            yield np.broadcast_to(by_row.mean(axis=1), len(filling))[:count]

    def _batches(
        self, total: int, checkpoint: Callable[[], None]
    ) -> Iterator[tuple[slice, int, NDArray[Any]]]:
        """Each one's rows, how many they are, and the order in which they repeat to fill it."""
        fixed = self.interface.batch_size
        step = fixed or _ROWS_AT_ONCE
        for start in range(0, total, step):
            checkpoint()
            count = min(step, total - start)
            # Two rows at least, since a bare Squeeze would take the batch's axis from one.
            yield slice(start, start + count), count, np.arange(fixed or max(count, 2)) % count

    def _run(self, feed: dict[str, NDArray[Any]]) -> NDArray[Any]:
        return self._session.run(feed, [self.interface.outputs[0].name])[0]

    def _try_out(self, size: int) -> None:
        rows, ports = self.interface.batch_size or 2, self.interface.outputs
        feed = {port.name: _made_up(port, rows, size) for port in self.interface.inputs}
        for port, output in zip(ports, self._session.run(feed, [port.name for port in ports]), strict=True):
            _require_match(port, output)


def _made_up(port: Port, rows: int, size: int) -> NDArray[Any]:
    """Whole numbers are mostly indices, of which only 0 is sure to be valid."""
    shape = [given or (size if axis else rows) for axis, given in enumerate(port.shape)]
    if port.dtype.startswith("float"):
        return np.asarray(np.random.default_rng(0).uniform(0.1, 1, shape), port.dtype)
    return np.full(shape, "a" if port.dtype == "object" else 0, port.dtype)


def _require_match(port: Port, output: Any, *, rows_may_differ: bool = False) -> None:
    array = np.asarray(output)
    shape = (port.shape[0] or 1, *array.shape[1:]) if rows_may_differ else array.shape
    if array.dtype.name != port.dtype or not port.admits(shape):
        raise SitOut(
            Reason.BAD_PLAN,
            f"The model's output {port.name!r} came out as {array.dtype} {list(array.shape)}, "
            f"not as the {port.dtype} {port.shape_text} that it declares.",
        )
