"""A rough model of how long a graph takes on one core. Unlike a timing, it always makes the same choice."""

from collections.abc import Collection, Sequence
from math import prod

from coordinator.compiler.gradients.rule import OWN_GRADIENT
from coordinator.compiler.graph import Node, Value, nodes_in_order, permutation

# In nanoseconds.
_NODE = 1000
_MULTIPLY_ADD = 1 / 75
_MATRIX = 100
_VALUE = 0.15
_COPY = 8
_UNFOLDED_VALUE = 0.8
# Beyond this a value falls out of the caches, and costs memory that a small device needs.
_LARGE_BYTES = 16 << 20
_CACHED_VALUES = 1 << 18
_LANES = 16
_BLOCK = 128


def cost_of(outputs: Sequence[Value], given: Collection[Value] = ()) -> float:
    """Moves merge, so the outputs may read what a `given` value was moved from. That is given too."""
    known = set(given)
    for value in given:
        while move := value.made_by("Reshape", "Transpose"):
            known.add(value := move.inputs[0])
    return sum(_NODE + _cost(node) for node in nodes_in_order(outputs, known))


def cheapest(choices: Sequence[Value], given: Collection[Value]) -> Value:
    return min(choices, key=lambda value: cost_of([value], given))


def filled_lanes(columns: int) -> int:
    """A product works on whole vectors."""
    return -(-columns // _LANES) * _LANES


def _cost(node: Node) -> float:
    if node.operator in ("Reshape", OWN_GRADIENT):
        return 0
    written = sum(value.size for value in node.outputs)
    passes = max(written, node.inputs[0].size) * _VALUE * (1 if 4 * written < _LARGE_BYTES else 10)
    match node.operator:
        case "Gemm" | "MatMul":
            return passes + _product(node)
        case "Conv" | "ConvTranspose":
            return passes + _convolution(node)
        case "Gather":
            return passes + _COPY * written / prod(node.inputs[0].shape[node.get("axis", 0) :][1:])
        case "Transpose":
            return passes + _transposition(node)
        case "ScatterElements":
            return passes + _COPY * node.inputs[2].size
    return passes


def _product(node: Node) -> float:
    """The right factor is copied before it is used, and its rows are filled up to whole vectors."""
    left, (*batch, rows, columns) = node.inputs[0], (1, 1, *node.output.shape)
    inner = left.shape[-2 if node.get("transA") else -1]
    copied: float = (
        inner * columns * (1 + node.get("transB", 0) / 2) * (1 if inner * columns > _CACHED_VALUES else 0.3)
    )
    if node.get("transA"):  # It is transposed anew for each block of columns.
        copied += inner * rows * 2 * -(-columns // _BLOCK)
    return float(
        prod(batch) * (_MATRIX + copied * _VALUE + rows * inner * filled_lanes(columns) * _MULTIPLY_ADD)
    )


def _convolution(node: Node) -> float:
    source, filters = node.inputs[:2]
    positions = prod((node.output if node.operator == "Conv" else source).shape[2:])
    groups = node.get("group", 1)
    unfolded = positions * groups * prod(filters.shape[1:])
    products = filled_lanes(positions) * filters.size * _MULTIPLY_ADD
    return float(source.shape[0] * (groups * 3 * _MATRIX + unfolded * _UNFOLDED_VALUE + products))


def _transposition(node: Node) -> float:
    order, shape = permutation(node), node.inputs[0].shape
    moved = max(axis for axis in range(len(order)) if order[axis] != axis)
    return float(node.output.size * min(_COPY / prod(shape[moved + 1 :]), 2 * _VALUE))
