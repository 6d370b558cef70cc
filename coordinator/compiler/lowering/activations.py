"""Activations and arithmetic that are made of others."""

from collections.abc import Callable
from functools import reduce
from math import pi, sqrt

from coordinator.compiler.gradients.reduction import softmax_gradient
from coordinator.compiler.gradients.rule import ANY, with_gradient
from coordinator.compiler.graph import Node, Value, apply, indicator
from coordinator.compiler.lowering.lowering import Lowering


def _of_input(function: Callable[[Value], Value]) -> Lowering:
    return Lowering(lambda node: function(node.inputs[0]))


def _gelu(node: Node) -> Value:
    x = node.inputs[0]
    if node.get("approximate") == "tanh":
        gate = apply("Tanh", (x + x * x * x * 0.044715) * sqrt(2 / pi))
    else:
        gate = apply("Erf", x * sqrt(0.5))
    return x * (gate + 1.0) * 0.5


def _parametric_relu(node: Node) -> Value:
    x, slope = node.inputs
    positive = apply("Relu", x)
    return positive + (x - positive) * slope


def _selu(node: Node) -> Value:
    elu = apply("Elu", node.inputs[0], alpha=node.get("alpha", 1.6732632423543772))
    return elu * float(node.get("gamma", 1.0507009873554805))


def _celu(node: Node) -> Value:
    alpha: float = node.get("alpha", 1.0)
    return apply("Elu", node.inputs[0] / alpha) * alpha


def _thresholded_relu(node: Node) -> Value:
    return node.inputs[0] * indicator("Greater", node.inputs[0], node.get("alpha", 1.0))


def _guarded_softmax(node: Node) -> Value | None:
    """Attention to nothing is NaN, which exporters replace by zero. Its gradient must be zero too."""
    condition, replacement, shares = node.inputs
    test, softmax = condition.made_by("IsNaN"), shares.made_by("Softmax")
    if not (test and softmax and test.inputs[0] is shares and shares.shape == node.output.shape):
        return None
    if replacement.constant is None or replacement.constant.any():
        return None
    axis = softmax.get("axis", -1)
    return with_gradient(
        node.output, lambda upstream, _, y: softmax_gradient(upstream, y, axis), softmax.inputs, [node.output]
    )


def _sum(node: Node) -> Value:
    return reduce(Value.__add__, node.inputs)


LOWERINGS = {
    "Celu": Lowering(_celu, {"alpha": ANY}),
    "Gelu": Lowering(_gelu, {"approximate": ["none", "tanh"]}),
    "HardSwish": _of_input(lambda x: x * apply("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "Mean": Lowering(lambda node: _sum(node) / len(node.inputs)),
    "Mish": _of_input(lambda x: x * apply("Tanh", apply("Softplus", x))),
    "PRelu": Lowering(_parametric_relu),
    "Selu": Lowering(_selu, {"alpha": ANY, "gamma": ANY}),
    "Softsign": _of_input(lambda x: x / (apply("Abs", x) + 1.0)),
    "Sum": Lowering(_sum),
    "ThresholdedRelu": Lowering(_thresholded_relu, {"alpha": ANY}),
    "Where": Lowering(_guarded_softmax),
}
