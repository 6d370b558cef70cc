"""The compiler's view of a graph: immutable values of known shape, each pointing at the node that makes it.

There is no container. A graph is whatever its outputs reach, so unused work drops out by itself.
Asking twice for the same operation gives the same node, so repeated work drops out too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

# The newest that the oldest supported ONNX Runtime runs in full.
OPSET = 21
IR_VERSION = 10

Shape = tuple[int, ...]
FLOAT = np.dtype(np.float32)

# A constant of more values than this is never copied into another layout.
LARGE_CONSTANT = 1 << 14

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
    """An attribute or operator whose name starts with an underscore is the compiler's own."""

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


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """The graph of a Scan. `captured` stand for the Scan's last inputs, which every step reads whole."""

    inputs: Sequence[Value]
    captured: Sequence[Value]
    outputs: Sequence[Value]


# Keyed by the identity of a node's inputs, which live at least as long as it does.
_nodes: WeakValueDictionary[object, Node] = WeakValueDictionary()
_small_constants: WeakValueDictionary[object, Value] = WeakValueDictionary()


def constant(content: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(content, dtype, order="C")
    value = Value(array.shape, array.dtype, array)
    if array.size > _LONGEST_SHAPE_ARGUMENT:
        return value
    return _small_constants.setdefault((array.shape, array.dtype, array.tobytes()), value)


def integers(content: Iterable[int]) -> Value:
    return constant(list(content), np.int64)


def apply(operator: str, *inputs: Value | float, **attributes: Any) -> Value:
    values = [item if isinstance(item, Value) else constant(item, FLOAT) for item in inputs]
    return make_node(operator, values, attributes).output


def make_node(
    operator: str, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: int | Sequence[Value] = 1
) -> Node:
    """`outputs` is how many there are, or values of their shapes and types if these are known."""
    count = outputs if isinstance(outputs, int) else len(outputs)
    key = (operator, *map(id, inputs), repr(sorted(attributes.items())), count)
    if (node := _nodes.get(key)) is None:
        node = Node(operator, tuple(inputs), attributes)
        like = _infer(_Question(node, count)) if isinstance(outputs, int) else outputs
        node.outputs.extend(Value(value.shape, value.dtype, node=node) for value in like)
        _nodes[key] = node
    return node


def reshape(value: Value, shape: Sequence[int]) -> Value:
    """One size may be -1."""
    shape = tuple(value.size // max(-prod(shape), 1) if size == -1 else int(size) for size in shape)
    if prod(shape) != value.size:
        raise ShapeError(f"{value.shape} can't be reshaped to {shape}")
    while earlier := value.made_by("Reshape"):
        value = earlier.inputs[0]
    if value.shape == shape:
        return value
    if value.constant is not None:
        return constant(value.constant.reshape(shape))
    attributes = {"allowzero": 1} if 0 in shape else {}
    return make_node("Reshape", [value, integers(shape)], attributes, [Value(shape, value.dtype)]).output


def transpose(value: Value, order: Sequence[int]) -> Value:
    if earlier := value.made_by("Transpose"):
        return transpose(earlier.inputs[0], [permutation(earlier)[axis] for axis in order])
    moved = [axis for axis in order if value.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(value, [value.shape[axis] for axis in order])
    if value.constant is not None and value.size <= LARGE_CONSTANT:
        return constant(value.constant.transpose(order))
    return apply("Transpose", value, perm=list(order))


def swap_last_axes(value: Value) -> Value:
    return transpose(value, [*range(value.rank - 2), value.rank - 1, value.rank - 2])


def permutation(node: Node) -> list[int]:
    return list(node.get("perm", range(node.output.rank)[::-1]))


def cast(value: Value, dtype: DTypeLike) -> Value:
    if value.dtype == dtype:
        return value
    return apply("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def part(value: Value, axis: int, start: int, stop: int) -> Value:
    if (start, stop) == (0, value.shape[axis]):
        return value
    if (joined := value.made_by("Concat")) and (joined.get("axis") - axis) % value.rank == 0:
        spans = list(pairwise(accumulate((piece.shape[axis] for piece in joined.inputs), initial=0)))
        if (start, stop) in spans:
            return joined.inputs[spans.index((start, stop))]
    return apply("Slice", value, integers([start]), integers([stop]), integers([axis]))


def split(value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    if len(sizes) == 1:
        return [value]
    axis %= value.rank
    pieces = [Value((*value.shape[:axis], size, *value.shape[axis + 1 :]), value.dtype) for size in sizes]
    if len(set(sizes)) == 1:
        return make_node("Split", [value], {"axis": axis, "num_outputs": len(sizes)}, pieces).outputs
    return make_node("Split", [value, integers(sizes)], {"axis": axis}, pieces).outputs


def concat(values: Sequence[Value], axis: int) -> Value:
    return values[0] if len(values) == 1 else apply("Concat", *values, axis=axis)


def zeros(shape: Shape) -> Value:
    # Filled on the device, so that the plan stays small.
    return apply("ConstantOfShape", integers(shape))


def expand(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else apply("Expand", value, integers(shape))


def indicator(comparison: str, left: Value | float, right: Value | float) -> Value:
    """1.0 where the comparison holds. Multiplying by this is much quicker than Where."""
    return cast(apply(comparison, left, right), FLOAT)


def nodes_in_order(outputs: Iterable[Value], given: Collection[Value] = ()) -> list[Node]:
    """Every node that the outputs need, beyond the `given` values, each after those that it reads."""
    ordered: dict[Node, None] = {}
    stack = [value.node for value in outputs if value.node and value not in given][::-1]
    while stack:
        waiting = [v.node for v in stack[-1].inputs if v.node and v.node not in ordered and v not in given]
        if waiting:
            stack.extend(reversed(waiting))
        else:
            ordered[stack.pop()] = None
    return list(ordered)


# Gets a node with its new inputs, and the node as it was. Returns what stands for its output or outputs.
Rewrite = Callable[[Node, Node], Value | Sequence[Value] | None]


def rewrite(outputs: Sequence[Value], change: Rewrite) -> list[Value]:
    """Rebuilds a graph with the same shapes. `change` returns None to keep a node's form."""
    new: dict[Value, Value] = {}
    for old in nodes_in_order(outputs):
        inputs = tuple(new.get(value, value) for value in old.inputs)
        node = old if inputs == old.inputs else make_node(old.operator, inputs, old.attributes, old.outputs)
        changed = change(node, old) or ()
        changed = [changed] if isinstance(changed, Value) else changed
        for before, after in zip(old.outputs, [*changed, *node.outputs[len(changed) :]], strict=False):
            assert before.shape == after.shape, f"{old.operator} was rewritten to another shape"
            new[before] = after
    return [new.get(value, value) for value in outputs]


def node_proto(node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> onnx.NodeProto:
    standard = {name: value for name, value in node.attributes.items() if not name.startswith("_")}
    return helper.make_node(node.operator, inputs, outputs, **standard)


def type_proto(value: Value) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


class _Question:
    """All that the shapes of a node's outputs depend on, which repeats far more often than the node."""

    def __init__(self, node: Node, count: int) -> None:
        inputs = [v if _is_argument(v) or v is ABSENT else Value(v.shape, v.dtype) for v in node.inputs]
        self.node, self.count = Node(node.operator, tuple(inputs), node.attributes), count
        kinds = [id(v) if _is_argument(v) or v is ABSENT else (v.shape, v.dtype) for v in inputs]
        self._key = (node.operator, *kinds, repr(node.attributes), count)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Question) and self._key == other._key


def _is_argument(value: Value) -> bool:
    return value.constant is not None and value.size <= _LONGEST_SHAPE_ARGUMENT


@lru_cache(maxsize=4096)
def _infer(question: _Question) -> list[Value]:
    values = []
    for kind in _infer_types(question.node, question.count):
        if not kind.HasField("shape") or not all(size.HasField("dim_value") for size in kind.shape.dim):
            raise ShapeError("the shape of its output depends on the data")
        shape = tuple(size.dim_value for size in kind.shape.dim)
        values.append(Value(shape, helper.tensor_dtype_to_np_dtype(kind.elem_type)))
    return values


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
