"""The losses that a model may work out itself."""

import numpy as np

from coordinator.compiler.gradients.rule import ANY
from coordinator.compiler.graph import ABSENT, FLOAT, Node, Value, apply, cast, constant, reshape
from coordinator.compiler.lowering.lowering import Lowering


def _negative_log_likelihood(node: Node, logarithms: Value) -> Value:
    labels, class_weights = cast(node.inputs[1], np.int64), node.input(2)
    ignored = constant(node.get("ignore_index", np.iinfo(np.int64).min), np.int64)
    counted = apply("Not", apply("Equal", labels, ignored))
    labels, weights = labels * cast(counted, np.int64), cast(counted, FLOAT)
    if class_weights is not ABSENT:
        weights *= apply("Gather", class_weights, labels)
    chosen = apply(
        "GatherElements", logarithms, reshape(labels, (labels.shape[0], 1, *labels.shape[1:])), axis=1
    )
    losses = -reshape(chosen, labels.shape) * weights
    if node.get("reduction") == "none":
        return losses
    total = apply("ReduceSum", losses, keepdims=0)
    if node.get("reduction") == "sum":
        return total
    return total / apply("Max", apply("ReduceSum", weights, keepdims=0), 1e-30)


def _cross_entropy(node: Node) -> list[Value]:
    logarithms = apply("LogSoftmax", node.inputs[0], axis=1)
    return [_negative_log_likelihood(node, logarithms), logarithms]


_ATTRIBUTES = {"ignore_index": ANY, "reduction": ["none", "sum", "mean"]}

LOWERINGS = {
    "NegativeLogLikelihoodLoss": Lowering(
        lambda node: _negative_log_likelihood(node, node.inputs[0]), _ATTRIBUTES
    ),
    "SoftmaxCrossEntropyLoss": Lowering(_cross_entropy, _ATTRIBUTES),
}
