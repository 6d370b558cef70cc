"""How a model's output is compared with labels."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.losses import Loss
from edge_agent.core.settings import require, suggest

Ending = Literal["none", "sigmoid", "softmax"]

_SMALLEST_PROBABILITY = float(np.finfo(np.float32).tiny)


def has_accuracy(loss: Loss) -> bool:
    return loss in ("cross_entropy", "binary_cross_entropy")


@dataclass(frozen=True)
class Evaluation:
    examples: int
    loss: float
    accuracy: float | None


@dataclass(frozen=True)
class Scoring:
    """`output_shape` and `class_axis` are those of one example, without the batch's axis.

    A model that outputs its own loss has `output_shape` for the targets that it takes, if it takes any.
    """

    loss: Loss
    output_shape: tuple[int, ...]
    class_axis: int = 0
    ignored_label: int | None = None
    class_weights: tuple[float, ...] = ()
    """These bear on training alone."""
    takes_targets: bool = True

    @classmethod
    def of(cls, loss: Loss, output_shape: tuple[int, ...]) -> "Scoring":
        """Sequences have their classes last, and images have them first."""
        require(loss in get_args(Loss), f"There is no loss {loss!r}. {suggest(loss, get_args(Loss))}")
        if loss != "cross_entropy":
            return cls(loss, output_shape)
        axes = [axis for axis, size in enumerate(output_shape) if size > 1]
        require(
            len(axes) > 0,
            f"cross_entropy needs a score for each of two or more classes, but the model's output for an "
            f'example has shape {output_shape}. For yes or no, use loss = "binary_cross_entropy"; '
            'for numbers, "mse".',
        )
        return cls(loss, output_shape, axes[-1] if len(output_shape) == 2 else axes[0])

    @property
    def classes(self) -> int:
        return self.output_shape[self.class_axis]

    @property
    def target_shape(self) -> tuple[int, ...]:
        if self.loss != "cross_entropy":
            return self.output_shape
        return self.output_shape[: self.class_axis] + self.output_shape[self.class_axis + 1 :]

    @property
    def target_type(self) -> str:
        return "int64" if self.loss == "cross_entropy" else "float32"

    @property
    def weighs_targets(self) -> bool:
        """Whether the targets of one example may count differently."""
        return self.ignored_label is not None or bool(self.class_weights)

    def counted(self, targets: NDArray[Any]) -> NDArray[np.bool_]:
        return np.full(targets.shape, True) if self.ignored_label is None else targets != self.ignored_label

    def target_weights(self, targets: NDArray[Any]) -> NDArray[Any]:
        """Each target's share in the loss of this batch, as torch weighs them."""
        weights = counted = self.counted(targets)
        if self.class_weights:
            weights = counted * np.interp(targets, range(len(self.class_weights)), self.class_weights)
        shares: NDArray[Any] = weights / ((weights if self.loss == "cross_entropy" else counted).sum() or 1)
        return shares


class Tally:
    """Adds batches up into an evaluation."""

    def __init__(self, scoring: Scoring, ending: Ending = "none") -> None:
        self._scoring, self._ending = scoring, ending
        self._examples = self._counted = 0
        self._loss = self._correct = 0.0

    def add(self, outputs: NDArray[Any], targets: NDArray[Any]) -> None:
        scoring = self._scoring
        scores = outputs.astype(np.float64).reshape(len(outputs), *scoring.output_shape)
        targets = targets.reshape(len(targets), *scoring.target_shape)
        if scoring.loss == "cross_entropy":
            scores = np.moveaxis(scores, scoring.class_axis + 1, -1)
        counted = scoring.counted(targets)
        scores, targets = scores[counted], targets[counted]
        self._examples += len(outputs)
        self._counted += len(targets)
        with np.errstate(all="ignore"):  # A model that gives NaN scores NaN.
            if scoring.loss == "mse":
                self._loss += float(np.square(scores - targets).sum())
            elif scoring.loss == "cross_entropy":
                self._add_classes(self._logits(scores), targets)
            else:
                logits = self._logits(scores)
                self._loss += float((np.logaddexp(0, logits) - logits * targets).sum())
                self._correct += float((np.isfinite(logits) & ((logits > 0) == (targets > 0.5))).sum())

    def add_losses(self, losses: NDArray[Any]) -> None:
        """One for each example, from a model that outputs its own."""
        self._examples += len(losses)
        self._counted += len(losses)
        self._loss += float(losses.sum(dtype=np.float64))

    def evaluation(self) -> Evaluation:
        count = max(self._counted, 1)
        accuracy = self._correct / count if has_accuracy(self._scoring.loss) else None
        return Evaluation(self._examples, self._loss / count, accuracy)

    def _add_classes(self, logits: NDArray[Any], labels: NDArray[Any]) -> None:
        labels = labels.astype(np.int64)
        shifted = logits - logits.max(axis=-1, keepdims=True)
        chosen = np.take_along_axis(shifted, labels[..., None], -1)[..., 0]
        self._loss += float((np.log(np.exp(shifted).sum(axis=-1)) - chosen).sum())
        self._correct += float(((logits.argmax(axis=-1) == labels) & ~np.isnan(chosen)).sum())

    def _logits(self, scores: NDArray[Any]) -> NDArray[Any]:
        """A probability that was rounded to 0 or 1 costs much, but not infinitely much."""
        if self._ending == "none":
            return scores
        logits: NDArray[Any] = np.log(np.maximum(scores, _SMALLEST_PROBABILITY))
        if self._ending == "sigmoid":
            logits -= np.log(np.maximum(1 - scores, _SMALLEST_PROBABILITY))
        return logits
