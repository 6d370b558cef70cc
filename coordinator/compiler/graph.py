"""The compiler's view of a graph: immutable values of known shape, each pointing at the node that makes it.

There is no container. A graph is whatever its outputs reach, so unused work drops out by itself.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

# The newest that the oldest supported ONNX Runtime runs in full.
OPSET = 21
IR_VERSION = 10

Shape = tuple[int, ...]
FLOAT = np.dtype(np.float32)

# Shape inference needs the content of shapes, axes and pads, never of anything this long.
_LONGEST_SHAPE_ARGUMENT = 64
# Earlier inference counts a window that starts in the padding, which torch and ONNX Runtime both drop.
_INFERENCE_OPSETS = {"AveragePool": 22, "MaxPool": 22}


class ShapeError(Exception):
    """A node's inputs don't fit it, or its output's shape depends on the data."""


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape
    dtype: np.dtype[Any] = FLOAT
    constant: NDArray[Any] | None = field(default=None, repr=False)
    node: "Node | None" = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def made_by(self, *operators: str) -> "Node | None":
        return self.node if self.node and self.node.operator in operators else None

    def integers(self) -> list[int]:
        if self.constant is None:
            raise ShapeError("an index, axis or size depends on the data")
        return [int(number) for number in self.constant.flat]

    def __add__(self, other: "Value | float") -> "Value":
        return apply("Add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return apply("Sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return apply("Sub", other, self)

    def __mul__(self, other: "Value | float") -> "Value":
        return apply("Mul", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return apply("Div", self, other)

    def __neg__(self) -> "Value":
        return apply("Neg", self)


# Stands for an optional input that is left out.
ABSENT = Value(())


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    inputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    outputs: list[Value] = field(default_factory=list)

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def input(self, index: int) -> Value:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)


def constant(content: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(content, dtype)
    return Value(array.shape, array.dtype, array)


def integers(content: Iterable[int]) -> Value:
    return constant(list(content), np.int64)


def apply(operator: str, *inputs: Value | float, **attributes: Any) -> Value:
    values = [item if isinstance(item, Value) else constant(item, FLOAT) for item in inputs]
    return make_node(operator, values, attributes).output


def make_node(
    operator: str, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: int = 1
) -> Node:
    node = Node(operator, tuple(inputs), attributes)
    for kind in _infer_types(node, outputs):
        if not kind.HasField("shape") or not all(size.HasField("dim_value") for size in kind.shape.dim):
            raise ShapeError("the shape of its output depends on the data")
        shape = tuple(size.dim_value for size in kind.shape.dim)
        node.outputs.append(Value(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type), node=node))
    return node


def reshape(value: Value, shape: Sequence[int]) -> Value:
    if prod(shape) != value.size:
        raise ShapeError(f"{value.shape} can't be reshaped to {tuple(shape)}")
    return value if value.shape == tuple(shape) else apply("Reshape", value, integers(shape))


def transpose(value: Value, order: Sequence[int]) -> Value:
    moved = [axis for axis in order if value.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(value, [value.shape[axis] for axis in order])
    return apply("Transpose", value, perm=list(order))


def expand(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else apply("Expand", value, integers(shape))


def indicator(comparison: str, left: Value | float, right: Value | float) -> Value:
    """1.0 where the comparison holds. Multiplying by this is much quicker than Where."""
    return apply("Cast", apply(comparison, left, right), to=onnx.TensorProto.FLOAT)


def nodes_in_order(outputs: Iterable[Value]) -> list[Node]:
    """Every node that the outputs need, each after those that it reads."""
    ordered: dict[Node, None] = {}
    stack = [value.node for value in outputs if value.node][::-1]
    while stack:
        waiting = [value.node for value in stack[-1].inputs if value.node and value.node not in ordered]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            ordered[stack.pop()] = None
    return list(ordered)


Rewrite = Callable[[Node, list[Value]], Value | None]


def rewrite(
    outputs: Sequence[Value], change: Rewrite, swaps: Mapping[Value, Value] | None = None
) -> list[Value]:
    """Rebuilds a graph. `change` gets each node with its new inputs, and returns None to keep its form."""
    new = dict(swaps or {})
    for node in nodes_in_order(outputs):
        inputs = [new.get(value, value) for value in node.inputs]
        if (replacement := change(node, inputs)) is not None:
            new[node.output] = replacement
        elif tuple(inputs) != node.inputs:
            copy = make_node(node.operator, inputs, node.attributes, len(node.outputs))
            new.update(zip(node.outputs, copy.outputs, strict=True))
    return [new.get(value, value) for value in outputs]


def node_proto(node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    return helper.make_node(node.operator, inputs, outputs, **node.attributes)


def type_proto(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _infer_types(node: Node, count: int) -> list[onnx.TypeProto.Tensor]:
    names = ["" if value is ABSENT else f"input_{index}" for index, value in enumerate(node.inputs)]
    given = {name: value for name, value in zip(names, node.inputs, strict=True) if name}
    contents = {
        name: numpy_helper.from_array(value.constant)
        for name, value in given.items()
        if value.constant is not None and value.size <= _LONGEST_SHAPE_ARGUMENT
    }
    outputs = [f"output_{index}" for index in range(count)]
    try:
        types = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.operator, _INFERENCE_OPSETS.get(node.operator, OPSET)),
            node_proto(node, names, outputs),
            {name: type_proto(value) for name, value in given.items()},
            contents,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise ShapeError(str(error).splitlines()[0]) from error
    return [types.get(name, onnx.TypeProto()).tensor_type for name in outputs]
