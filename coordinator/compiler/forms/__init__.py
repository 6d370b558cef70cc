"""Gives each layer the form in which it trains: quick on a CPU, and in operators that have gradients."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from coordinator.compiler.forms.dropout import Dropouts
from coordinator.compiler.forms.normalization import BatchNorms
from coordinator.compiler.graph import Node, Value, rewrite
from coordinator.compiler.passes import prepare

if TYPE_CHECKING:
    from coordinator.compiler.network import Network


@dataclass(frozen=True)
class Form:
    """`row_shares` is each row's share in the batch's statistics, and `statistics` maps each to its next."""

    output: Value
    row_shares: Value
    statistics: dict[Value, Value]
    coins: dict[Value, float]


def lower(network: "Network", *, training: bool) -> Form:
    norms, dropouts = BatchNorms(network.rows, training), Dropouts(training)

    def change(node: Node, _: Node) -> Value | None:
        if node.operator == "BatchNormalization":
            return norms.lower(node)
        return dropouts.lower(node) if node.operator == "Dropout" else None

    (output,) = rewrite(prepare([network.output]), change)
    return Form(output, norms.row_shares, norms.statistics, dropouts.coins)
