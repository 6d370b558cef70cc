"""Gradients of arithmetic and activations."""

from collections.abc import Callable
from math import pi, sqrt

from coordinator.compiler.gradients.rule import ANY, Attributes, Rule, unbroadcast
from coordinator.compiler.graph import ABSENT, Node, Value, apply, indicator


def _unary(slope: Callable[[Value, Value, Node], Value], attributes: Attributes | None = None) -> Rule:
    """`slope(x, y, node)` is dy/dx."""
    return Rule(
        lambda node, upstream, _: upstream * slope(node.inputs[0], node.output, node), attributes or {}
    )


def _broadcasting(*shares: Callable[..., Value]) -> Rule:
    """One `share(upstream, *inputs)` for each input."""

    def gradient(node: Node, upstream: Value, index: int) -> Value:
        return unbroadcast(shares[index](upstream, *node.inputs), node.inputs[index].shape)

    return Rule(gradient, inputs=len(shares))


def _where(node: Node, upstream: Value, index: int) -> Value:
    branches = (upstream, 0.0) if index == 1 else (0.0, upstream)
    return unbroadcast(apply("Where", node.inputs[0], *branches), node.inputs[index].shape)


def _one_if_positive(x: Value, otherwise: Value | float) -> Value:
    positive = indicator("Greater", x, 0.0)
    return positive + (1.0 - positive) * otherwise


def _power_slope(x: Value, _: Value, node: Node) -> Value:
    exponent = apply("CastLike", node.inputs[1], x)
    return exponent * apply("Pow", x, exponent - 1.0)


def _clip_slope(x: Value, _: Value, node: Node) -> Value:
    """Zero on the bounds themselves, as for torch's ReLU6 and Hardtanh."""
    low, high = (node.input(index) for index in (1, 2))
    above = indicator("Greater", x, float("-inf") if low is ABSENT else low)
    return above * indicator("Less", x, float("inf") if high is ABSENT else high)


def _hard_sigmoid_slope(_: Value, y: Value, node: Node) -> Value:
    return indicator("Greater", y, 0.0) * indicator("Less", y, 1.0) * float(node.get("alpha", 0.2))


def _power(node: Node, upstream: Value, _: int) -> Value:
    base = node.inputs[0]
    return unbroadcast(upstream * _power_slope(base, node.output, node), base.shape)


RULES = {
    "Add": _broadcasting(lambda g, a, b: g, lambda g, a, b: g),
    "Sub": _broadcasting(lambda g, a, b: g, lambda g, a, b: -g),
    "Mul": _broadcasting(lambda g, a, b: g * b, lambda g, a, b: g * a),
    "Div": _broadcasting(lambda g, a, b: g / b, lambda g, a, b: -g * (a / b / b)),
    "Pow": Rule(_power),
    "Where": Rule(_where, inputs=3),
    "Neg": Rule(lambda node, upstream, _: -upstream),
    "Abs": _unary(lambda x, y, _: apply("Sign", x)),
    "Exp": _unary(lambda x, y, _: y),
    "Log": _unary(lambda x, y, _: apply("Reciprocal", x)),
    "Sqrt": _unary(lambda x, y, _: apply("Div", 0.5, y)),
    "Reciprocal": _unary(lambda x, y, _: -(y * y)),
    "Erf": _unary(lambda x, y, _: apply("Exp", -(x * x)) * (2 / sqrt(pi))),
    "Relu": _unary(lambda x, y, _: indicator("Greater", y, 0.0)),
    "LeakyRelu": _unary(lambda x, y, node: _one_if_positive(x, node.get("alpha", 0.01)), {"alpha": ANY}),
    "Elu": _unary(lambda x, y, node: _one_if_positive(x, y + node.get("alpha", 1.0)), {"alpha": ANY}),
    "Sigmoid": _unary(lambda x, y, _: y * (1.0 - y)),
    "Tanh": _unary(lambda x, y, _: 1.0 - y * y),
    "Softplus": _unary(lambda x, y, _: apply("Sigmoid", x)),
    "HardSigmoid": _unary(_hard_sigmoid_slope, {"alpha": ANY, "beta": ANY}),
    "Clip": _unary(_clip_slope),
}
