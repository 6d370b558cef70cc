"""Products, pooling and normalisation, each brought to the one form that the later stages know."""

import numpy as np
from onnx import TensorProto

from coordinator.compiler.gradients import pooling
from coordinator.compiler.gradients.rule import ANY
from coordinator.compiler.graph import FLOAT, Node, ShapeError, Value, apply, constant, permutation, reshape
from coordinator.compiler.lowering.lowering import Lowering


def _matmul(node: Node) -> Value | None:
    """As a Gemm, a layer takes its bias, its transposed weight and its update without further nodes."""
    left, right = node.inputs
    if right.rank != 2 or left.dtype.kind != "f":
        return None
    flip = right.made_by("Transpose")
    flipped = flip is not None and permutation(flip) == [1, 0]
    rows = reshape(left, (-1, right.shape[0]))
    product = apply("Gemm", rows, flip.inputs[0] if flip and flipped else right, transB=int(flipped))
    return reshape(product, node.output.shape)


def _pool(node: Node) -> Value | None:
    """Drops a `ceil_mode` that adds no window, since ONNX Runtime may then refuse the shapes after it."""
    if node.get("auto_pad", "").startswith("SAME") and max(node.get("dilations", [1])) > 1:
        raise ShapeError("runtimes disagree on how `auto_pad` pads a dilated window")
    if not node.get("ceil_mode") or len(node.outputs) > 1:
        return None
    floored = apply(node.operator, node.inputs[0], **{**node.attributes, "ceil_mode": 0})
    return floored if floored.shape == node.output.shape else None


def _average_pool(node: Node) -> Value | None:
    """Older runtimes divide wrongly when these two attributes meet, so a plan never holds both."""
    if (simpler := _pool(node)) or not (node.get("ceil_mode") and node.get("count_include_pad")):
        return simpler
    ratio = pooling.divisors(node, with_padding=False) / pooling.divisors(node, with_padding=True)
    pooled = apply("AveragePool", node.inputs[0], **{**node.attributes, "count_include_pad": 0})
    return pooled * constant(ratio, FLOAT)


def _dropout(node: Node) -> Value | None:
    return None if node.get("_training") else node.inputs[0]


def _batch_normalization(node: Node) -> Value | None:
    measures = node.get("_training") and node.inputs[3].constant is None
    return None if measures else fixed_batch_normalization(node)


def fixed_batch_normalization(node: Node) -> Value:
    x = node.inputs[0]
    scale, bias, mean, variance = (_per_channel(value, x) for value in node.inputs[1:])
    return (x - mean) * (scale / apply("Sqrt", variance + node.get("epsilon", 1e-5))) + bias


def _group_normalization(node: Node) -> Value:
    """Also an instance's, whose groups are its channels. Before opset 21, weights are one for each group."""
    x, scale, bias = node.inputs
    groups = reshape(x, (x.shape[0] * node.get("num_groups", x.shape[1]), -1))
    ones = constant(np.ones(groups.shape[1]), FLOAT)
    standard = apply("LayerNormalization", groups, ones, epsilon=node.get("epsilon", 1e-5))
    if _holds_only(scale, 1) and _holds_only(bias, 0):
        return reshape(standard, x.shape)
    standard = reshape(standard, (x.shape[0], scale.size, -1))
    return reshape(standard * _per_channel(scale, standard) + _per_channel(bias, standard), x.shape)


def _holds_only(value: Value, number: float) -> bool:
    return value.constant is not None and bool((value.constant == number).all())


def _per_channel(value: Value, like: Value) -> Value:
    return reshape(value, (value.size, *[1] * (like.rank - 2)))


LOWERINGS = {
    "AveragePool": Lowering(_average_pool, pooling.RULES["AveragePool"].attributes),
    "BatchNormalization": Lowering(
        _batch_normalization, {"epsilon": ANY, "momentum": ANY, "training_mode": [0]}
    ),
    "Dropout": Lowering(_dropout, {"seed": ANY}),
    "GroupNormalization": Lowering(
        _group_normalization, {"epsilon": ANY, "num_groups": ANY, "stash_type": [TensorProto.FLOAT]}
    ),
    "InstanceNormalization": Lowering(_group_normalization, {"epsilon": ANY}),
    "MatMul": Lowering(_matmul),
    "MaxPool": Lowering(_pool, pooling.RULES["MaxPool"].attributes),
}
