"""Gradients of arithmetic and activations."""

from collections.abc import Callable
from functools import reduce
from math import pi, sqrt

from coordinator.compiler.gradients.rule import ANY, Attributes, Rule, unbroadcast
from coordinator.compiler.graph import Node, Value, apply, cast, indicator, zeros

_ACTIVATION_BOUNDS = [(0, 6), (-1, 1)]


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


def _positive(x: Value) -> Value:
    """1 or 0, in one pass where a comparison and a cast take two. Only subnormal numbers fall between."""
    return apply("HardSigmoid", x, alpha=2.0**127, beta=0.0)


def _one_if_positive(x: Value, otherwise: Value | float) -> Value:
    positive = _positive(x)
    return positive + (1.0 - positive) * otherwise


def _power_slope(x: Value, _: Value, node: Node) -> Value:
    exponent = cast(node.inputs[1], x.dtype)
    if (known := node.inputs[1].constant) is not None and known.ndim == 0 and known in (2, 3):
        return (x if known == 2 else x * x) * float(known)
    return exponent * apply("Pow", x, exponent - 1.0 + indicator("Equal", exponent, 0.0))


def _clip_slope(x: Value, y: Value, node: Node) -> Value:
    """On a bound it is one for torch's clamp, and zero for ReLU6 and Hardtanh, which export alike."""
    bounds = tuple(None if bound.constant is None else bound.constant.item() for bound in node.inputs[1:])
    if node.get("_clamp", bounds not in _ACTIVATION_BOUNDS):
        return indicator("Equal", x, y)
    return cast(apply("And", apply("Greater", y, node.inputs[1]), apply("Less", y, node.inputs[2])), y.dtype)


def _hard_sigmoid_slope(_: Value, y: Value, node: Node) -> Value:
    return indicator("Greater", y, 0.0) * indicator("Less", y, 1.0) * float(node.get("alpha", 0.2))


def _power(node: Node, upstream: Value, index: int) -> Value:
    base = node.inputs[0]
    if index == 0:
        return unbroadcast(upstream * _power_slope(base, node.output, node), base.shape)
    logarithm = apply("Log", base + indicator("Equal", base, 0.0))
    return unbroadcast(upstream * node.output * logarithm, node.inputs[1].shape)


def _extreme(node: Node, upstream: Value, index: int) -> Value:
    """Ties share the gradient, as in torch.maximum, but a clamp's bound gets none of it."""
    winners = [indicator("Equal", value, node.output) for value in node.inputs]
    if node.get("_clamp"):
        winners = [winners[0], 1.0 - winners[0]]
    return unbroadcast(upstream * winners[index] / reduce(Value.__add__, winners), node.inputs[index].shape)


def _inverse_root(value: Value) -> Value:
    return apply("Reciprocal", apply("Sqrt", value))


RULES = {
    "Add": _broadcasting(lambda g, a, b: g, lambda g, a, b: g),
    "Sub": _broadcasting(lambda g, a, b: g, lambda g, a, b: -g),
    "Mul": _broadcasting(lambda g, a, b: g * b, lambda g, a, b: g * a),
    "Div": _broadcasting(lambda g, a, b: g / b, lambda g, a, b: -g * (a / b / b)),
    "Pow": Rule(_power, inputs=2),
    **dict.fromkeys(["Max", "Min"], Rule(_extreme, inputs=None)),
    **dict.fromkeys(
        ["Ceil", "Floor", "Round", "Sign"], Rule(lambda node, upstream, _: zeros(upstream.shape))
    ),
    "Sin": _unary(lambda x, y, _: apply("Cos", x)),
    "Cos": _unary(lambda x, y, _: -apply("Sin", x)),
    "Tan": _unary(lambda x, y, _: y * y + 1.0),
    "Asin": _unary(lambda x, y, _: _inverse_root(1.0 - x * x)),
    "Acos": _unary(lambda x, y, _: -_inverse_root(1.0 - x * x)),
    "Atan": _unary(lambda x, y, _: apply("Reciprocal", x * x + 1.0)),
    "Sinh": _unary(lambda x, y, _: apply("Cosh", x)),
    "Cosh": _unary(lambda x, y, _: apply("Sinh", x)),
    "Where": Rule(_where, inputs=3),
    "Neg": Rule(lambda node, upstream, _: -upstream),
    "Abs": _unary(lambda x, y, _: apply("Sign", x)),
    "Exp": _unary(lambda x, y, _: y),
    "Log": _unary(lambda x, y, _: apply("Reciprocal", x)),
    "Sqrt": _unary(lambda x, y, _: apply("Div", 0.5, y)),
    "Reciprocal": _unary(lambda x, y, _: -(y * y)),
    "Erf": _unary(lambda x, y, _: apply("Exp", -(x * x)) * (2 / sqrt(pi))),
    "Relu": _unary(lambda x, y, _: _positive(y)),
    "LeakyRelu": _unary(lambda x, y, node: _one_if_positive(x, node.get("alpha", 0.01)), {"alpha": ANY}),
    "Elu": _unary(lambda x, y, node: _one_if_positive(x, y + node.get("alpha", 1.0)), {"alpha": ANY}),
    "Sigmoid": _unary(lambda x, y, _: y * (1.0 - y)),
    "Tanh": _unary(lambda x, y, _: 1.0 - y * y),
    "Softplus": _unary(lambda x, y, _: apply("Sigmoid", x)),
    "HardSigmoid": _unary(_hard_sigmoid_slope, {"alpha": ANY, "beta": ANY}),
    "Clip": _unary(_clip_slope),
}
