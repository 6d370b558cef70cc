"""The compiler's view of a graph: immutable values of known shape, each pointing at the node that makes it.

There is no container. A graph is whatever its outputs reach, so unused work drops out by itself.
Asking twice for the same operation gives the same node, so repeated work drops out too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper

from coordinator.compiler.shapes import Operand, Question, infer
from coordinator.compiler.shapes import Shape as Shape
from coordinator.compiler.shapes import ShapeError as ShapeError

FLOAT = np.dtype(np.float32)

# A constant of more values than this is never copied into another layout.
LARGE_CONSTANT = 1 << 14

# Shape inference needs the content of shapes, axes and pads, never of anything this long.
_LONGEST_SHAPE_ARGUMENT = 64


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
    text = repr(sorted(attributes.items())) if attributes else ""
    if (node := _nodes.get(key := (operator, *map(id, inputs), text, count))) is None:
        if isinstance(outputs, int):
            kinds = infer(Question(operator, tuple(map(_operand, inputs)), count, text, attributes))
        else:
            kinds = [(value.shape, value.dtype) for value in outputs]
        node = _nodes[key] = Node(operator, tuple(inputs), attributes)
        node.outputs.extend(Value(shape, dtype, node=node) for shape, dtype in kinds)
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


def rewrite(outputs: Sequence[Value], change: Rewrite, nodes: Sequence[Node] = ()) -> list[Value]:
    """Rebuilds a graph with the same shapes. `change` returns None to keep a node's form.

    `nodes` saves walking the graph, for a caller that has them in order.
    """
    new: dict[Value, Value] = {}
    for old in nodes or nodes_in_order(outputs):
        inputs = tuple(map(new.get, old.inputs, old.inputs))
        node = old if inputs == old.inputs else make_node(old.operator, inputs, old.attributes, old.outputs)
        if not (changed := change(node, old) or ()) and node is old:
            continue
        changed = [changed] if isinstance(changed, Value) else changed
        for before, after in zip(old.outputs, [*changed, *node.outputs[len(changed) :]], strict=False):
            assert before.shape == after.shape, f"{old.operator} was rewritten to another shape"
            new[before] = after
    return [new.get(value, value) for value in outputs]


def _operand(value: Value) -> Operand | None:
    if value is ABSENT:
        return None
    array = value.constant
    is_argument = array is not None and array.size <= _LONGEST_SHAPE_ARGUMENT and not array.dtype.hasobject
    return value.shape, value.dtype, array.tobytes() if array is not None and is_argument else None
