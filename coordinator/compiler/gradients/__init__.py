"""The table of gradient rules, and the backward pass that applies it."""

from collections.abc import Sequence

from coordinator.compiler.gradients import convolution, elementwise, linear, movement, pooling, reduction
from coordinator.compiler.gradients.rule import Rule
from coordinator.compiler.graph import FLOAT, Value, nodes_in_order

RULES: dict[str, Rule] = {
    operator: rule
    for family in (convolution, elementwise, linear, movement, pooling, reduction)
    for operator, rule in family.RULES.items()
}


def backpropagate(output: Value, seed: Value, weights: Sequence[Value]) -> dict[Value, Value]:
    """The gradient of each weight that affects `output`, given `seed`, the gradient of `output`."""
    nodes = nodes_in_order([output])
    varying = set(weights)
    for node in nodes:
        if varying.intersection(node.inputs):
            varying.update(value for value in node.outputs if value.dtype == FLOAT)
    gradients = {output: seed} if output in varying else {}
    for node in reversed(nodes):
        for index, value in enumerate(node.inputs):
            if value in varying and node.output in gradients:
                share = RULES[node.operator].gradient(node, gradients[node.output], index)
                assert share.shape == value.shape, f"{node.operator} gave a gradient of the wrong shape"
                gradients[value] = gradients[value] + share if value in gradients else share
    return {weight: gradients[weight] for weight in weights if weight in gradients}


def reached_weights(output: Value, weights: Sequence[Value]) -> set[Value]:
    """Those that `backpropagate` gives a gradient."""
    reached = {output}
    for node in reversed(nodes_in_order([output])):
        if reached.intersection(node.outputs):
            reached.update(value for value in node.inputs if value.dtype == FLOAT)
    return reached.intersection(weights)
