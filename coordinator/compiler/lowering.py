"""Operators that are rewritten as simpler ones while a model is read, and so need no gradient rule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from math import pi, sqrt

from onnx import TensorProto

from coordinator.compiler.gradients import pooling
from coordinator.compiler.gradients.rule import ANY, Attributes
from coordinator.compiler.graph import ABSENT, FLOAT, Node, Value, apply, constant, integers, reshape


@dataclass(frozen=True)
class Lowering:
    """`lower(node)` gives the values that stand for the node's outputs."""

    lower: Callable[[Node], list[Value]]
    attributes: Attributes = field(default_factory=dict)


def _unchanged(node: Node) -> list[Value]:
    return [node.inputs[0]]


def _cast(node: Node) -> list[Value]:
    return _unchanged(node) if node.inputs[0].dtype == node.output.dtype else node.outputs


def _reshape(node: Node) -> list[Value]:
    return [reshape(node.inputs[0], node.output.shape)]


def _matmul(node: Node) -> list[Value]:
    """As a Gemm, a layer takes its bias, its transposed weight and its update without further nodes."""
    left, right = node.inputs
    if right.rank != 2 or left.dtype.kind != "f":
        return node.outputs
    flip = right.made_by("Transpose")
    flipped = flip is not None and flip.get("perm", [1, 0]) == [1, 0]
    rows = reshape(left, (left.size // right.shape[0], right.shape[0]))
    product = apply("Gemm", rows, flip.inputs[0] if flip and flipped else right, transB=int(flipped))
    return [reshape(product, node.output.shape)]


def _over_space(operator: str) -> Lowering:
    return Lowering(lambda node: [apply(operator, node.inputs[0], integers(range(2, node.output.rank)))])


def _pool(node: Node) -> list[Value]:
    """Drops a `ceil_mode` that adds no window, since ONNX Runtime may then refuse the shapes after it."""
    if not node.get("ceil_mode") or len(node.outputs) > 1:
        return node.outputs
    floored = apply(node.operator, node.inputs[0], **{**node.attributes, "ceil_mode": 0})
    return [floored] if floored.shape == node.output.shape else node.outputs


def _average_pool(node: Node) -> list[Value]:
    """Older runtimes divide wrongly when these two attributes meet, so a plan never holds both."""
    simpler = _pool(node)
    if simpler != node.outputs or not (node.get("ceil_mode") and node.get("count_include_pad")):
        return simpler
    ratio = pooling.divisors(node, with_padding=False) / pooling.divisors(node, with_padding=True)
    pooled = apply("AveragePool", node.inputs[0], **{**node.attributes, "count_include_pad": 0})
    return [pooled * constant(ratio, FLOAT)]


def _dropout(node: Node) -> list[Value]:
    return node.outputs if node.get("_training") else _unchanged(node)


def _batch_normalization(node: Node) -> list[Value]:
    measures = node.get("_training") and node.inputs[3].constant is None
    return node.outputs if measures else fixed_batch_normalization(node)


def fixed_batch_normalization(node: Node) -> list[Value]:
    x = node.inputs[0]
    scale, bias, mean, variance = (reshape(v, (v.size, *[1] * (x.rank - 2))) for v in node.inputs[1:])
    gain = scale / apply("Sqrt", variance + node.get("epsilon", 1e-5))
    return [(x - mean) * gain + bias]


def _layer_normalization(node: Node) -> list[Value]:
    x, scale, bias = (node.input(index) for index in range(3))
    axes = integers(range(node.get("axis", -1) % x.rank, x.rank))
    mean = apply("ReduceMean", x, axes)
    centred = x - mean
    variance = apply("ReduceMean", centred * centred, axes)
    inverse_deviation = apply("Reciprocal", apply("Sqrt", variance + node.get("epsilon", 1e-5)))
    scaled = centred * inverse_deviation * scale
    return [scaled if bias is ABSENT else scaled + bias, mean, inverse_deviation]


def _gelu(node: Node) -> list[Value]:
    x = node.inputs[0]
    if node.get("approximate") == "tanh":
        gate = apply("Tanh", (x + x * x * x * 0.044715) * sqrt(2 / pi))
    else:
        gate = apply("Erf", x * sqrt(0.5))
    return [x * (gate + 1.0) * 0.5]


def _hard_swish(node: Node) -> list[Value]:
    return [node.inputs[0] * apply("HardSigmoid", node.inputs[0], alpha=1 / 6, beta=0.5)]


def _parametric_relu(node: Node) -> list[Value]:
    x, slope = node.inputs
    positive = apply("Relu", x)
    return [positive + (x - positive) * slope]


def _selu(node: Node) -> list[Value]:
    elu = apply("Elu", node.inputs[0], alpha=node.get("alpha", 1.6732632423543772))
    return [elu * node.get("gamma", 1.0507009873554805)]


LOWERINGS = {
    "Identity": Lowering(_unchanged),
    "Dropout": Lowering(_dropout, {"seed": ANY}),
    "Cast": Lowering(_cast, {"to": [TensorProto.FLOAT], "saturate": ANY}),
    "CastLike": Lowering(_cast, {"saturate": ANY}),
    "Reshape": Lowering(_reshape, {"allowzero": ANY}),
    "Flatten": Lowering(_reshape, {"axis": ANY}),
    "Squeeze": Lowering(_reshape),
    "Unsqueeze": Lowering(_reshape),
    "Sum": Lowering(lambda node: [reduce(Value.__add__, node.inputs)]),
    "MatMul": Lowering(_matmul),
    "AveragePool": Lowering(_average_pool, pooling.RULES["AveragePool"].attributes),
    "MaxPool": Lowering(_pool, pooling.RULES["MaxPool"].attributes),
    "GlobalAveragePool": _over_space("ReduceMean"),
    "GlobalMaxPool": _over_space("ReduceMax"),
    "BatchNormalization": Lowering(
        _batch_normalization, {"epsilon": ANY, "momentum": ANY, "training_mode": [0]}
    ),
    "LayerNormalization": Lowering(
        _layer_normalization, {"axis": ANY, "epsilon": ANY, "stash_type": [TensorProto.FLOAT]}
    ),
    "Gelu": Lowering(_gelu, {"approximate": ["none", "tanh"]}),
    "HardSwish": Lowering(_hard_swish),
    "Mish": Lowering(lambda node: [node.inputs[0] * apply("Tanh", apply("Softplus", node.inputs[0]))]),
    "PRelu": Lowering(_parametric_relu),
    "Selu": Lowering(_selu, {"alpha": ANY, "gamma": ANY}),
}
