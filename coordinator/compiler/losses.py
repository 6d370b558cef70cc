"""The losses. Each is a mean, as in torch, and both cross-entropies take logits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coordinator.compiler.graph import Value, apply, indicator, integers, reshape
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import Loss, targets_type


@dataclass(frozen=True)
class Objective:
    """`scores` has a row for each example, and `slopes` is the gradient of that row's loss."""

    scores: Value
    targets: Value
    row_losses: Value
    slopes: Value


def attach_loss(output: Value, loss: Loss) -> Objective:
    rows = output.shape[0]
    if loss == "cross_entropy":
        _require_classes(output)
    scores = reshape(output if loss == "mse" else _logits(output, loss), (rows, output.size // rows))
    shape, dtype = targets_type(loss, rows, scores.shape[1])
    targets = Value(shape, np.dtype(dtype))
    return Objective(scores, targets, *_LOSSES[loss](scores, targets))


def _require_classes(output: Value) -> None:
    if sum(size > 1 for size in output.shape[1:]) != 1:
        raise EdgefedError(
            f"cross_entropy needs a score for each of two or more classes, but the model's output for an "
            f'example has shape {output.shape[1:]}. For yes or no, use loss = "binary_cross_entropy"; '
            'for numbers, "mse".'
        )


def _logits(output: Value, loss: Loss) -> Value:
    """Steps back over a final activation, which the loss applies itself, more stably."""
    value = output
    while node := value.made_by("Reshape"):
        value = node.inputs[0]
    if (node := value.made_by("Log")) and node.inputs[0].made_by("Softmax"):
        value = node.inputs[0]
    if node := value.made_by("Sigmoid"):
        return node.inputs[0]
    if not (node := value.made_by("Softmax", "LogSoftmax")):
        return output
    if loss != "cross_entropy":
        raise EdgefedError(
            f'The model ends in {node.operator}, which doesn\'t suit {loss}. Use loss = "cross_entropy", '
            "or end the model in a Sigmoid."
        )
    if value.shape[node.get("axis", -1)] * output.shape[0] != output.size:
        raise EdgefedError(f"The model's final {node.operator} isn't over its classes. Give it dim=1.")
    return node.inputs[0]


def _cross_entropy(scores: Value, labels: Value) -> tuple[Value, Value]:
    logarithms = apply("LogSoftmax", scores, axis=1)
    chosen = indicator("Equal", labels, integers(range(scores.shape[1])))
    return -apply("GatherElements", logarithms, labels, axis=1), apply("Exp", logarithms) - chosen


def _binary_cross_entropy(scores: Value, targets: Value) -> tuple[Value, Value]:
    losses = apply("Softplus", scores) - scores * targets
    return _row_means(losses), (apply("Sigmoid", scores) - targets) / scores.shape[1]


def _mean_squared_error(scores: Value, targets: Value) -> tuple[Value, Value]:
    errors = scores - targets
    return _row_means(errors * errors), errors * (2 / scores.shape[1])


def _row_means(values: Value) -> Value:
    return apply("ReduceMean", values, integers([1]))


_LOSSES: dict[Loss, Callable[[Value, Value], tuple[Value, Value]]] = {
    "cross_entropy": _cross_entropy,
    "binary_cross_entropy": _binary_cross_entropy,
    "mse": _mean_squared_error,
}
