"""Gives each layer the form in which it trains: quick on a CPU, and in operators that have gradients."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from coordinator.compiler.forms import normalization, pooling, recurrent
from coordinator.compiler.forms.convolution import lower_convolution
from coordinator.compiler.forms.dropout import Dropouts
from coordinator.compiler.forms.layout import in_layout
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
    nodes = nodes_in_order([output])
    varying = varying_values(nodes, weights)
    pools = {node.inputs[0]: node for node in nodes if node.operator == "MaxPool" and _has_rule(node)}

    def change(node: Node, old: Node) -> Value | list[Value] | None:
        needs_gradient = [index for index, value in enumerate(old.inputs) if value in varying]
        match node.operator:
            case "BatchNormalization":
                return norms.lower(node)
            case "Dropout":
                return in_layout(node, dropouts.lower) or dropouts.lower(node)
            case "Conv" if needs_gradient and _has_rule(node):
                return lower_convolution(node, needs_gradient, pools.get(old.output))
        return _speed_up(node) if needs_gradient else None

    (output,) = rewrite([output], change, nodes)
    return Form(output, norms.row_shares, norms.statistics, dropouts.coins)


def _has_rule(node: Node) -> bool:
    return node.operator in RULES and not unhandled(node.attributes, RULES[node.operator].attributes)


def _speed_up(node: Node) -> Value | list[Value] | None:
    if node.operator in FORMS:
        return FORMS[node.operator](node)
    if not _has_rule(node):
        return None
    if node.operator in _POOLS:
        return _POOLS[node.operator](node)
    return in_layout(node) if node.operator in elementwise.RULES else merge_moves(node, [])
