"""Operators that move or resample values, as reshapes, transpositions, gathers and products."""

from math import prod

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from coordinator.compiler.emitter import model_of
from coordinator.compiler.gradients.rule import ANY, without_gradient
from coordinator.compiler.graph import (
    ABSENT,
    FLOAT,
    Node,
    ShapeError,
    Value,
    apply,
    cast,
    constant,
    expand,
    integers,
    reshape,
    transpose,
)
from coordinator.compiler.lowering.lowering import Lowering
from edge_agent.training.runtime import Session


def _reshape(node: Node) -> Value:
    return reshape(node.inputs[0], node.output.shape)


def _tile(node: Node) -> Value:
    x, repeats = node.inputs[0], node.inputs[1].integers()
    apart = reshape(x, [size for length in x.shape for size in (1, length)])
    tiled = expand(apart, tuple(size for pair in zip(repeats, x.shape, strict=True) for size in pair))
    return reshape(tiled, node.output.shape)


def _depth_to_space(node: Node) -> Value:
    (rows, _, height, width), size = node.inputs[0].shape, node.get("blocksize")
    if node.get("mode") == "CRD":
        blocks, order = (rows, -1, size, size, height, width), [0, 1, 4, 2, 5, 3]
    else:
        blocks, order = (rows, size, size, -1, height, width), [0, 3, 4, 1, 5, 2]
    return reshape(transpose(reshape(node.inputs[0], blocks), order), node.output.shape)


def _space_to_depth(node: Node) -> Value:
    (rows, _, height, width), size = node.output.shape, node.get("blocksize")
    blocks = reshape(node.inputs[0], (rows, -1, height, size, width, size))
    return reshape(transpose(blocks, [0, 3, 5, 1, 2, 4]), node.output.shape)


def _pad(node: Node) -> Value | None:
    x, mode = node.inputs[0], node.get("mode", "constant")
    if mode == "constant":
        return None
    axes = range(x.rank) if node.input(3) is ABSENT else node.input(3).integers()
    for axis, (before, after) in zip(axes, np.reshape(node.inputs[1].integers(), (2, -1)).T, strict=True):
        if before or after:
            kept = np.arange(max(-before, 0), x.shape[axis] + min(after, 0))
            x = apply("Gather", x, integers(np.pad(kept, (max(before, 0), max(after, 0)), mode)), axis=axis)
    return x


def _gather(node: Node) -> Value | None:
    """An embedding's padding row is read as any other, and gets no gradient."""
    if (padding := node.get("_padding_index")) is None:
        return None
    table, indices = node.inputs
    rows = apply("Gather", table, indices)
    pads = reshape(
        cast(apply("Equal", indices, constant(padding, indices.dtype)), FLOAT), (*indices.shape, 1)
    )
    return rows * (1.0 - pads) + without_gradient(rows) * pads


def _gather_nd(node: Node) -> Value | None:
    x, indices = node.inputs
    sizes = x.shape[: indices.shape[-1]]
    strides = np.array([prod(sizes[axis + 1 :]) for axis in range(len(sizes))])
    if indices.constant is not None:
        flat = constant(indices.constant % sizes @ strides)
    else:
        offsets = apply("Mod", indices, integers(sizes)) * integers(strides)
        flat = apply("ReduceSum", offsets, integers([-1]), keepdims=0)
    return apply("Gather", reshape(x, (prod(sizes), *x.shape[len(sizes) :])), flat)


def _resize(node: Node) -> Value | None:
    """Resizing is linear along each axis, so resizing an identity matrix shows what any mode does."""
    x, scales = node.inputs[0], node.input(2)
    if x.dtype != FLOAT:
        return None
    for index, axis in enumerate(node.get("axes", range(x.rank))):
        scale = float(scales.constant[index]) if scales.constant is not None and scales.size else None
        matrix = _resized_identity(node, x.shape[axis], node.output.shape[axis], scale)
        if not np.isin(matrix, (0, 1)).all():
            before, after = x.shape[: axis % x.rank], x.shape[axis % x.rank + 1 :]
            if after:
                x = apply("MatMul", constant(matrix.T), reshape(x, (prod(before), len(matrix), -1)))
            else:
                x = apply("Gemm", reshape(x, (-1, len(matrix))), constant(matrix))
            x = reshape(x, (*before, -1, *after))
        elif not np.array_equal(matrix, np.eye(len(matrix))):
            x = apply("Gather", x, integers(matrix.argmax(axis=0)), axis=axis)
    return x


def _resized_identity(node: Node, length: int, resized: int, scale: float | None) -> NDArray[np.float32]:
    if length == resized and scale in (None, 1):
        return np.eye(length, dtype=np.float32)
    target = np.array([1, 1, 1, scale], np.float32) if scale else np.array([1, 1, length, resized])
    attributes = {name: value for name, value in node.attributes.items() if name != "axes"}
    graph = helper.make_graph(
        [helper.make_node("Resize", ["x", "", *[""] * (not scale), "target"], ["y"], **attributes)],
        "resize",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(target, "target")],
    )
    (matrix,) = Session(model_of(graph)).run({"x": np.eye(length, dtype=np.float32)[None, None]})
    if matrix.shape[3] != resized:
        raise ShapeError("its scales round to another size in the runtime")
    return np.asarray(matrix[0, 0], np.float32)


_RESIZING = {
    **dict.fromkeys(["antialias", "axes", "cubic_coeff_a", "exclude_outside", "extrapolation_value"], ANY),
    "coordinate_transformation_mode": [
        "align_corners",
        "asymmetric",
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
    ],
    "keep_aspect_ratio_policy": ["stretch"],
    "mode": ANY,
    "nearest_mode": ANY,
}

LOWERINGS = {
    "Cast": Lowering(lambda node: cast(node.inputs[0], FLOAT), {"to": [TensorProto.FLOAT], "saturate": ANY}),
    "CastLike": Lowering(lambda node: cast(node.inputs[0], node.output.dtype), {"saturate": ANY}),
    "DepthToSpace": Lowering(_depth_to_space, {"blocksize": ANY, "mode": ["CRD", "DCR"]}),
    "Flatten": Lowering(_reshape, {"axis": ANY}),
    "Gather": Lowering(_gather, {"axis": ANY}),
    "GatherND": Lowering(_gather_nd, {"batch_dims": [0]}),
    "Identity": Lowering(lambda node: node.inputs[0]),
    "Pad": Lowering(_pad, {"mode": ["constant", "edge", "reflect", "wrap"]}),
    "Reshape": Lowering(_reshape, {"allowzero": ANY}),
    "Resize": Lowering(_resize, _RESIZING),
    "SpaceToDepth": Lowering(_space_to_depth, {"blocksize": ANY}),
    "Squeeze": Lowering(_reshape),
    "Tile": Lowering(_tile),
    "Unsqueeze": Lowering(_reshape),
}
