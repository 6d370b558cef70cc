"""Gives each layer the form in which it trains: quick on a CPU, and in operators that have gradients."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from coordinator.compiler.forms import normalization, pooling, recurrent
from coordinator.compiler.forms.convolution import lower_convolution
from coordinator.compiler.forms.dropout import Dropouts
from coordinator.compiler.forms.layout import by_example, stay_by_position
from coordinator.compiler.gradients import RULES, elementwise, varying_values
from coordinator.compiler.gradients.rule import unhandled
from coordinator.compiler.graph import Node, Value, nodes_in_order, rewrite
from coordinator.compiler.passes import prepare
from coordinator.compiler.passes.simplifying import merge_moves

# Operators that have no rule, and get their gradient from their form.
FORMS = normalization.FORMS | recurrent.FORMS

_POOLS: dict[str, Callable[[Node], Value | None]] = {
    "AveragePool": pooling.average_pool,
    "MaxPool": pooling.max_pool,
    "ReduceMean": pooling.mean_over_space,
}


@dataclass(frozen=True)
class Form:
    """`row_shares` is each row's share in the batch's statistics, and `statistics` maps each to its next."""

    output: Value
    row_shares: Value
    statistics: dict[Value, Value]
    coins: dict[Value, float]


def lower(output: Value, weights: Collection[Value], rows: int, *, training: bool) -> Form:
    """Without `training`, Dropout and BatchNorm act as for inference, and the rest is the same."""
    norms, dropouts = normalization.BatchNorms(rows, training), Dropouts(training)
    (output,) = prepare([output])
    varying = varying_values(nodes_in_order([output]), weights)

    def change(node: Node, old: Node) -> Value | list[Value] | None:
        needs_gradient = [index for index, value in enumerate(old.inputs) if value in varying]
        match node.operator:
            case "BatchNormalization":
                return norms.lower(node)
            case "Dropout":
                inner = stay_by_position(node)
                return by_example(dropouts.lower(inner), node.output.shape) if inner else dropouts.lower(node)
        return _speed_up(node, needs_gradient) if needs_gradient else None

    (output,) = rewrite([output], change)
    return Form(output, norms.row_shares, norms.statistics, dropouts.coins)


def _speed_up(node: Node, needs_gradient: list[int]) -> Value | list[Value] | None:
    operator = node.operator
    if operator in FORMS:
        return FORMS[operator](node)
    if operator not in RULES or unhandled(node.attributes, RULES[operator].attributes):
        return None
    if operator == "Conv":
        return lower_convolution(node, needs_gradient)
    if operator in _POOLS:
        return _POOLS[operator](node)
    if operator in elementwise.RULES and (inner := stay_by_position(node)):
        return by_example(inner.output, node.output.shape)
    return merge_moves(node, [])
