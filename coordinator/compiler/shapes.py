"""Asks ONNX for the shapes and types of an operator's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The newest that the oldest supported ONNX Runtime runs in full.
OPSET = 21

Shape = tuple[int, ...]
# An input's shape and type, with its content if the answer may depend on that.
Operand = tuple[Shape, np.dtype[Any], bytes | None]

# Earlier inference counts a window that starts in the padding, which torch and ONNX Runtime both drop.
_INFERENCE_OPSETS = {"AveragePool": 22, "MaxPool": 22}


class ShapeError(Exception):
    """A node's inputs don't fit it, or its output's shape depends on the data."""


@dataclass(frozen=True)
class Question:
    """All that the answer depends on, which repeats more often than a node. `text` spells `attributes`."""

    operator: str
    inputs: tuple[Operand | None, ...]
    outputs: int
    text: str
    attributes: Mapping[str, Any] = field(compare=False)


def node_proto(
    operator: str, attributes: Mapping[str, Any], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.NodeProto:
    """An attribute whose name starts with an underscore is the compiler's own, and is left out."""
    standard = {name: value for name, value in attributes.items() if not name.startswith("_")}
    return helper.make_node(operator, inputs, outputs, **standard)


def type_proto(shape: Shape, dtype: np.dtype[Any]) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


@lru_cache(maxsize=4096)
def infer(question: Question) -> list[tuple[Shape, np.dtype[Any]]]:
    names = [f"input_{index}" if operand else "" for index, operand in enumerate(question.inputs)]
    given = {name: operand for name, operand in zip(names, question.inputs, strict=True) if operand}
    contents = {
        name: numpy_helper.from_array(np.frombuffer(content, dtype).reshape(shape))
        for name, (shape, dtype, content) in given.items()
        if content is not None
    }
    outputs = [f"output_{index}" for index in range(question.outputs)]
    try:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(question.operator, _INFERENCE_OPSETS.get(question.operator, OPSET)),
            node_proto(question.operator, question.attributes, names, outputs),
            {name: type_proto(shape, dtype) for name, (shape, dtype, _) in given.items()},
            contents,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ShapeError(str(error).splitlines()[0]) from error
    return [_known(types.get(name, onnx.TypeProto()).tensor_type) for name in outputs]


def _known(kind: onnx.TypeProto.Tensor) -> tuple[Shape, np.dtype[Any]]:
    if not kind.HasField("shape") or not all(size.HasField("dim_value") for size in kind.shape.dim):
        raise ShapeError("the shape of its output depends on the data")
    return tuple(size.dim_value for size in kind.shape.dim), helper.tensor_dtype_to_np_dtype(kind.elem_type)
