"""Rewrites that make a graph quicker and leave its results alone. None knows any particular model."""

from collections import Counter
from collections.abc import Callable, Sequence

from coordinator.compiler.gradients.rule import OWN_GRADIENT
from coordinator.compiler.graph import (
    ABSENT,
    Node,
    Value,
    apply,
    nodes_in_order,
    permutation,
    reshape,
    rewrite,
    transpose,
)

# Gets a node, and for each of its inputs whether this node is the only reader.
Pass = Callable[[Node, list[bool]], Value | None]


def prepare(outputs: Sequence[Value]) -> list[Value]:
    """Before a forward pass is differentiated."""
    return _run(
        outputs,
        merge_moves,
        _pool_before_relu,
        _pool_before_bias,
        _add_before_reshape,
        _apply_adapters_apart,
        _add_within_gemm,
    )


def finish(outputs: Sequence[Value]) -> list[Value]:
    """Before a graph is written out."""
    return _run(
        outputs, _drop_own_gradients, merge_moves, _apply_adapters_apart, _add_within_gemm, _update_used_rows
    )


def rewritten_in_place(state: Sequence[Value], outputs: Sequence[Value]) -> list[int]:
    """The tables that a step changes by scattering into them, after which it can't read them again."""
    nodes, safe = nodes_in_order(outputs), []
    for index, (old, new) in enumerate(zip(state, outputs[-len(state) :], strict=True)):
        if (scatter := new.made_by("ScatterElements")) and scatter.inputs[0] is old:
            readers = [node for node in nodes if old in node.inputs and node is not scatter]
            earlier = set(nodes_in_order(scatter.inputs))
            if all(node in earlier and node.operator == "Gather" for node in readers):
                safe.append(index)
    return safe


def _run(outputs: Sequence[Value], *passes: Pass) -> list[Value]:
    for change in passes:
        outputs = _run_one(outputs, change)
    return list(outputs)


def _run_one(outputs: Sequence[Value], change: Pass) -> list[Value]:
    readers = Counter([*outputs, *(value for node in nodes_in_order(outputs) for value in node.inputs)])
    return rewrite(outputs, lambda node, old: change(node, [readers[value] == 1 for value in old.inputs]))


def merge_moves(node: Node, _: list[bool]) -> Value | None:
    if node.operator == "Reshape":
        return reshape(node.inputs[0], node.output.shape)
    if node.operator == "Transpose":
        return transpose(node.inputs[0], permutation(node))
    return None


def _drop_own_gradients(node: Node, _: list[bool]) -> Value | None:
    return node.inputs[0] if node.operator == OWN_GRADIENT else None


def _pool_before_relu(node: Node, private: list[bool]) -> Value | None:
    """The two commute, and this order leaves the Relu and its gradient a fraction of the values."""
    relu = node.inputs[0].made_by("Relu") if node.operator == "MaxPool" and private[0] else None
    if relu and len(node.outputs) == 1:
        return apply("Relu", apply("MaxPool", relu.inputs[0], **node.attributes))
    return None


def _pool_before_bias(node: Node, private: list[bool]) -> Value | None:
    """A maximum commutes with a channel's bias too."""
    layer = node.inputs[0].made_by("Conv") if node.operator == "MaxPool" and private[0] else None
    if not layer or layer.input(2) is ABSENT or len(node.outputs) > 1:
        return None
    pooled = apply("MaxPool", apply("Conv", *layer.inputs[:2], **layer.attributes), **node.attributes)
    return pooled + reshape(layer.input(2), (-1, *[1] * (pooled.rank - 2)))


def _add_before_reshape(node: Node, private: list[bool]) -> Value | None:
    """Brings the bias of a layer over a sequence next to its product."""
    for index, value in enumerate(node.inputs if node.operator == "Add" else ()):
        bias, moved = node.inputs[1 - index], value.made_by("Reshape")
        product = moved.inputs[0] if moved and private[index] else ABSENT
        if product.made_by("Gemm") and bias.shape == product.shape[1:] == value.shape[-1:]:
            return reshape(product + bias, value.shape)
    return None


def _apply_adapters_apart(node: Node, _: list[bool]) -> Value | None:
    """x(W + PQ) is xW + (xP)Q, in which neither the sum nor its gradient is ever formed."""
    total = node.inputs[1].made_by("Add") if node.operator == "Gemm" else None
    product = total.inputs[1].made_by("Gemm") if total and total.inputs[0].constant is not None else None
    if not (total and product) or product.attributes or len(product.inputs) > 2:
        return None
    if not total.inputs[0].shape == total.inputs[1].shape == total.output.shape:
        return None
    x, flipped = node.inputs[0], node.get("transB", 0)
    first, second = product.inputs[:: -1 if flipped else 1]
    narrow = apply(
        "Gemm", x, first, transA=node.get("transA", 0), transB=flipped, alpha=node.get("alpha", 1.0)
    )
    frozen = apply("Gemm", x, total.inputs[0], *node.inputs[2:], **node.attributes)
    return apply("Gemm", narrow, second, frozen, transB=flipped)


def _add_within_gemm(node: Node, private: list[bool]) -> Value | None:
    """Folds in a bias, or a whole update: a weight's gradient then never exists in memory."""
    if node.operator != "Add":
        return None
    for index, product in enumerate(node.inputs):
        gemm = product.made_by("Gemm")
        if gemm and private[index] and gemm.input(2) is ABSENT and product.shape == node.output.shape:
            addend, beta = _without_scalar_factor(node.inputs[1 - index])
            return apply("Gemm", *gemm.inputs[:2], addend, **{**gemm.attributes, "beta": beta})
    return None


def _update_used_rows(node: Node, private: list[bool]) -> Value | None:
    """Adding values that were scattered among zeros is scattering them into the other term."""
    if node.operator != "Add":
        return None
    for index, term in enumerate(node.inputs):
        scatter, other = term.made_by("ScatterElements"), node.inputs[1 - index]
        if not (
            scatter and private[index] and scatter.get("reduction") == "add" and other.shape == term.shape
        ):
            continue
        if (blank := scatter.inputs[0].made_by("ConstantOfShape")) and not blank.attributes:
            return apply("ScatterElements", other, *scatter.inputs[1:], **scatter.attributes)
    return None


def _without_scalar_factor(value: Value) -> tuple[Value, float]:
    node = value.made_by("Mul")
    if node and (factor := node.inputs[1].constant) is not None and factor.ndim == 0 and factor != 0:
        return node.inputs[0], float(factor)
    return value, 1.0
