"""Passes that drop work, or move it to where it touches fewer values."""

from coordinator.compiler.gradients.rule import OWN_GRADIENT
from coordinator.compiler.graph import ABSENT, Node, Value, apply, permutation, reshape, transpose


def merge_moves(node: Node, _: list[bool]) -> Value | None:
    if node.operator == "Reshape":
        return reshape(node.inputs[0], node.output.shape)
    if node.operator == "Transpose":
        return transpose(node.inputs[0], permutation(node))
    return None


def drop_own_gradients(node: Node, _: list[bool]) -> Value | None:
    return node.inputs[0] if node.operator == OWN_GRADIENT else None


def pool_before_relu(node: Node, private: list[bool]) -> Value | None:
    """The two commute, and this order leaves the Relu and its gradient a fraction of the values."""
    relu = node.inputs[0].made_by("Relu") if node.operator == "MaxPool" and private[0] else None
    if relu and len(node.outputs) == 1:
        return apply("Relu", apply("MaxPool", relu.inputs[0], **node.attributes))
    return None


def pool_before_bias(node: Node, private: list[bool]) -> Value | None:
    """A maximum commutes with a channel's bias too."""
    layer = node.inputs[0].made_by("Conv") if node.operator == "MaxPool" and private[0] else None
    if not layer or layer.input(2) is ABSENT or len(node.outputs) > 1:
        return None
    pooled = apply("MaxPool", apply("Conv", *layer.inputs[:2], **layer.attributes), **node.attributes)
    return pooled + reshape(layer.input(2), (-1, *[1] * (pooled.rank - 2)))


def update_used_rows(node: Node, private: list[bool]) -> Value | None:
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
