"""Rewrites that make a graph quicker and leave its results alone. None knows any particular model."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from coordinator.compiler.graph import ABSENT, Node, Value, apply, nodes_in_order, reshape, rewrite

# Gets a node, its inputs as already rewritten, and for each input whether this node is its only reader.
Pass = Callable[[Node, list[Value], list[bool]], Value | None]


def optimize(outputs: Sequence[Value]) -> list[Value]:
    outputs = list(outputs)
    for change in (_merge_reshapes, _pool_before_relu, _add_within_gemm):
        readers = Counter([*outputs, *(value for node in nodes_in_order(outputs) for value in node.inputs)])
        outputs = rewrite(outputs, partial(_with_readers, change, readers))
    return outputs


def _with_readers(change: Pass, readers: Counter[Value], node: Node, inputs: list[Value]) -> Value | None:
    return change(node, inputs, [readers[value] == 1 for value in node.inputs])


def _merge_reshapes(node: Node, inputs: list[Value], _: list[bool]) -> Value | None:
    if node.operator == "Reshape" and (earlier := inputs[0].made_by("Reshape")):
        return reshape(earlier.inputs[0], node.output.shape)
    return None


def _pool_before_relu(node: Node, inputs: list[Value], private: list[bool]) -> Value | None:
    """The two commute, and this order leaves the Relu and its gradient a fraction of the values."""
    if (
        node.operator == "MaxPool"
        and len(node.outputs) == 1
        and private[0]
        and (relu := inputs[0].made_by("Relu"))
    ):
        return apply("Relu", apply("MaxPool", relu.inputs[0], **node.attributes))
    return None


def _add_within_gemm(node: Node, inputs: list[Value], private: list[bool]) -> Value | None:
    """Folds in a bias, or a whole update: a weight's gradient then never exists in memory."""
    if node.operator != "Add":
        return None
    for index, product in enumerate(inputs):
        gemm = product.made_by("Gemm")
        if gemm and private[index] and gemm.input(2) is ABSENT and product.shape == node.output.shape:
            addend, beta = _without_scalar_factor(inputs[1 - index])
            return apply("Gemm", *gemm.inputs[:2], addend, **{**gemm.attributes, "beta": beta})
    return None


def _without_scalar_factor(value: Value) -> tuple[Value, float]:
    node = value.made_by("Mul")
    if node and (factor := node.inputs[1].constant) is not None and factor.ndim == 0:
        return node.inputs[0], float(factor)
    return value, 1.0
