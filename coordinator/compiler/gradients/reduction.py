"""Gradients of sums, means, maxima and softmax."""

from coordinator.compiler.gradients.rule import ANY, Rule
from coordinator.compiler.graph import (
    ABSENT,
    Node,
    Value,
    apply,
    constant,
    expand,
    indicator,
    integers,
    reshape,
)


def reduced_axes(node: Node) -> list[int]:
    rank = node.inputs[0].rank
    given = [] if node.input(1) is ABSENT else [axis % rank for axis in node.input(1).integers()]
    return given if given or node.get("noop_with_empty_axes") else list(range(rank))


def _with_kept_axes(node: Node, reduced: Value) -> Value:
    axes = reduced_axes(node)
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(node.inputs[0].shape)])


def _sum(node: Node, upstream: Value, _: int) -> Value:
    return expand(_with_kept_axes(node, upstream), node.inputs[0].shape)


def _mean(node: Node, upstream: Value, index: int) -> Value:
    return _sum(node, upstream * (node.output.size / node.inputs[0].size), index)


def _max(node: Node, upstream: Value, _: int) -> Value:
    """Ties share the gradient, as in torch.amax. Of torch.max along an axis, the first takes it all."""
    winners = indicator("Equal", node.inputs[0], _with_kept_axes(node, node.output))
    if node.get("_first_wins"):
        (axis,) = reduced_axes(node)
        winners *= indicator("Equal", apply("CumSum", winners, constant(axis, "int64")), 1.0)
    ties = apply("ReduceSum", winners, integers(reduced_axes(node)), noop_with_empty_axes=1)
    return winners * (_with_kept_axes(node, upstream) / ties)


def _norm(node: Node, upstream: Value, _: int) -> Value:
    """At zero it is zero, as in torch."""
    return node.inputs[0] * _with_kept_axes(
        node, upstream / (node.output + indicator("Equal", node.output, 0.0))
    )


def _running_sum(node: Node, upstream: Value, _: int) -> Value:
    backwards = 1 - node.get("reverse", 0)
    return apply("CumSum", upstream, node.inputs[1], exclusive=node.get("exclusive", 0), reverse=backwards)


def softmax_gradient(upstream: Value, shares: Value, axis: int) -> Value:
    return shares * (upstream - apply("ReduceSum", upstream * shares, integers([axis])))


def _softmax(node: Node, upstream: Value, _: int) -> Value:
    return softmax_gradient(upstream, node.output, node.get("axis", -1))


def _log_softmax(node: Node, upstream: Value, _: int) -> Value:
    return upstream - apply("Exp", node.output) * apply(
        "ReduceSum", upstream, integers([node.get("axis", -1)])
    )


REDUCING = {"keepdims": ANY, "noop_with_empty_axes": ANY}

RULES = {
    "ReduceSum": Rule(_sum, REDUCING),
    "ReduceMean": Rule(_mean, REDUCING),
    "ReduceMax": Rule(_max, REDUCING),
    "ReduceMin": Rule(_max, REDUCING),
    "ReduceL2": Rule(_norm, REDUCING),
    "CumSum": Rule(_running_sum, {"exclusive": ANY, "reverse": ANY}),
    "Softmax": Rule(_softmax, {"axis": ANY}),
    "LogSoftmax": Rule(_log_softmax, {"axis": ANY}),
}
