"""Reductions that are made of sums and maxima."""

from collections.abc import Callable

from coordinator.compiler.gradients.reduction import REDUCING, reduced_axes
from coordinator.compiler.gradients.rule import ANY
from coordinator.compiler.graph import FLOAT, Node, Value, apply, integers, reshape
from coordinator.compiler.lowering.lowering import Lowering

Reduce = Callable[[str, Value], Value]


def _reducing(function: Callable[[Value, Reduce], Value]) -> Lowering:
    def lower(node: Node) -> Value | None:
        axes, x = integers(reduced_axes(node)), node.inputs[0]

        def reduce(operator: str, value: Value) -> Value:
            return apply(operator, value, axes) if axes.size else value

        return reshape(function(x, reduce), node.output.shape) if x.dtype == FLOAT else None

    return Lowering(lower, REDUCING)


def _log_sum_exp(x: Value, reduce: Reduce) -> Value:
    largest = reduce("ReduceMax", x)
    return apply("Log", reduce("ReduceSum", apply("Exp", x - largest))) + largest


def _lp_normalization(node: Node) -> Value:
    x, operator = node.inputs[0], f"ReduceL{node.get('p', 2)}"
    norm = apply(operator, x, integers([node.get("axis", -1)]))
    assert norm.node
    return x / apply("Max", (LOWERINGS[operator](norm.node)[0] if operator in LOWERINGS else norm), 1e-30)


def _over_space(operator: str) -> Lowering:
    return Lowering(lambda node: apply(operator, node.inputs[0], integers(range(2, node.output.rank))))


LOWERINGS = {
    "GlobalAveragePool": _over_space("ReduceMean"),
    "GlobalMaxPool": _over_space("ReduceMax"),
    "LpNormalization": Lowering(_lp_normalization, {"axis": ANY, "p": [1, 2]}),
    "ReduceL1": _reducing(lambda x, reduce: reduce("ReduceSum", apply("Abs", x))),
    "ReduceLogSum": _reducing(lambda x, reduce: apply("Log", reduce("ReduceSum", x))),
    "ReduceLogSumExp": _reducing(_log_sum_exp),
    "ReduceSumSquare": _reducing(lambda x, reduce: reduce("ReduceSum", x * x)),
}
