"""Rewrites that make a graph quicker and leave its results alone. None knows any particular model."""

from collections import Counter
from collections.abc import Callable, Sequence

from coordinator.compiler.graph import Node, Value, nodes_in_order, rewrite
from coordinator.compiler.passes import products, simplifying

# Gets a node, and for each of its inputs whether this node is the only reader.
Pass = Callable[[Node, list[bool]], Value | None]


def prepare(outputs: Sequence[Value]) -> list[Value]:
    """Before a forward pass is differentiated."""
    return run_passes(
        outputs,
        simplifying.merge_moves,
        simplifying.pool_before_relu,
        simplifying.pool_before_bias,
        products.add_before_reshape,
        products.apply_adapters_apart,
        products.add_within_gemm,
    )


def finish(outputs: Sequence[Value]) -> list[Value]:
    """Before a graph is written out."""
    return run_passes(
        outputs,
        simplifying.drop_own_gradients,
        simplifying.merge_moves,
        products.apply_adapters_apart,
        products.turn_product,
        simplifying.merge_moves,
        products.add_within_gemm,
        simplifying.update_used_rows,
    )


def run_passes(outputs: Sequence[Value], *passes: Pass) -> list[Value]:
    for change in passes:
        outputs = _run(outputs, change)
    return list(outputs)


def _run(outputs: Sequence[Value], change: Pass) -> list[Value]:
    nodes = nodes_in_order(outputs)
    readers = Counter([*outputs, *(value for node in nodes for value in node.inputs)])
    return rewrite(outputs, lambda node, old: change(node, [readers[v] == 1 for v in old.inputs]), nodes)
