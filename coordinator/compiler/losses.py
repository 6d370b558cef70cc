"""The losses. Each is a mean, as in torch, and both cross-entropies take logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from coordinator.compiler.graph import FLOAT, Value, apply, constant, expand, integers, reshape, transpose
from coordinator.compiler.network import Network
from edge_agent.core.errors import EdgefedError
from edge_agent.core.scoring import Scoring


@dataclass(frozen=True)
class Objective:
    """`slopes(weights)` is the gradient at `scores` of the loss, with the targets so weighted."""

    scores: Value
    targets: Value
    target_weights: Value
    loss: Value
    slopes: Callable[[Value], Value]


def attach_loss(network: Network, scores: Value, scoring: Scoring) -> Objective:
    rows, width = network.rows, prod(scoring.target_shape)
    weights = Value((rows, width if scoring.weighs_targets else 1))
    if scoring.loss == "model":
        return _own_loss(scores, network.targets, weights)
    targets = Value((rows, width), np.dtype(scoring.target_type))
    if scoring.loss == "cross_entropy":
        return _cross_entropy(scores, targets, weights, scoring)
    scores = reshape(scores, (rows, width))
    if scoring.loss == "mse":
        errors = scores - targets
        losses, slopes = errors * errors, errors * 2.0
    else:
        losses, slopes = apply("Softplus", scores) - scores * targets, apply("Sigmoid", scores) - targets
    loss = _weighted_sum(losses, _for_each(weights, width))
    return Objective(scores, targets, weights, loss, lambda given: slopes * _for_each(given, width))


def before_activation(network: Network, scoring: Scoring) -> Network:
    """Steps back over a final activation, which a cross-entropy applies itself, more stably."""
    if scoring.loss in ("mse", "model"):
        return network
    return replace(network, output=reshape(_logits(network.output, scoring), network.output.shape))


def _logits(output: Value, scoring: Scoring) -> Value:
    value = node.inputs[0] if (node := output.made_by("Reshape")) else output
    if (node := value.made_by("Log")) and node.inputs[0].made_by("Softmax"):
        value = node.inputs[0]
    if node := value.made_by("Sigmoid"):
        return node.inputs[0]
    if not (node := value.made_by("Softmax", "LogSoftmax")):
        return output
    if scoring.loss != "cross_entropy":
        raise EdgefedError(
            f"The model ends in {node.operator}, which doesn't suit {scoring.loss}. "
            'Use loss = "cross_entropy", or end the model in a Sigmoid.'
        )
    classes, *after = value.shape[node.get("axis", -1) :]
    if (classes, prod(after)) != (scoring.classes, prod(scoring.output_shape[scoring.class_axis + 1 :])):
        raise EdgefedError(
            f"The model's final {node.operator} isn't over its classes. "
            "They come last in a sequence, and first in an image."
        )
    return node.inputs[0]


def _cross_entropy(output: Value, targets: Value, weights: Value, scoring: Scoring) -> Objective:
    """A row of scores for each position of each example."""
    after = prod(scoring.output_shape[scoring.class_axis + 1 :])
    scores = reshape(
        transpose(reshape(output, (-1, scoring.classes, after)), [0, 2, 1]), (-1, scoring.classes)
    )
    labels, logarithms = reshape(targets, (-1, 1)), apply("LogSoftmax", scores, axis=1)
    less_one = constant(np.full(labels.shape, -1), FLOAT)
    slopes = apply("ScatterElements", apply("Exp", logarithms), labels, less_one, axis=1, reduction="add")

    def by_position(given: Value) -> Value:
        return reshape(_for_each(given, targets.shape[1]), (-1, 1))

    loss = _weighted_sum(apply("GatherElements", logarithms, labels, axis=1), by_position(weights), sign=-1)
    return Objective(scores, targets, weights, loss, lambda given: slopes * by_position(given))


def _own_loss(output: Value, targets: Value, weights: Value) -> Objective:
    """The output is one loss for the batch, or any number for each example."""
    losses = reshape(output, (weights.shape[0] if output.rank else 1, -1))

    def spread(given: Value) -> Value:
        return _for_each(given, losses.shape[1]) if output.rank else apply("ReduceSum", given)

    return Objective(losses, targets, weights, _weighted_sum(losses, spread(weights)), spread)


def example_scores(network: Network, scoring: Scoring) -> Value:
    """What a device scores, with a row for each example."""
    if scoring.loss != "model":
        return reshape(network.output, (network.rows, -1))
    if network.has_batch_loss:
        return expand(network.output, (network.rows, 1))
    return apply("ReduceMean", reshape(network.output, (network.rows, -1)), integers([1]))


def _for_each(weights: Value, width: int) -> Value:
    """Shares an example's weight among its targets, unless each has its own."""
    return weights if weights.shape[1] == width else expand(weights / width, (weights.shape[0], width))


def _weighted_sum(losses: Value, weights: Value, sign: float = 1) -> Value:
    return apply("Gemm", reshape(losses, (-1, 1)), reshape(weights, (-1, 1)), transA=1, alpha=float(sign))
