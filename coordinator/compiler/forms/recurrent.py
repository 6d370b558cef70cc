"""LSTM, GRU and plain recurrent layers, written out step by step.

A state has a column for each example. The weights are then the left factor of each step's product, which
the runtime reads in place, and each gate is one stretch of memory.
"""

from collections.abc import Callable
from dataclasses import dataclass

from coordinator.compiler.gradients.rule import ANY, with_gradient
from coordinator.compiler.graph import (
    ABSENT,
    Node,
    ShapeError,
    Value,
    apply,
    concat,
    constant,
    indicator,
    part,
    reshape,
    split,
    transpose,
    zeros,
)
from coordinator.compiler.lowering.lowering import Lowering

LONGEST_SEQUENCE = 2000


@dataclass(frozen=True)
class _Direction:
    """`inner_bias` is the part of a GRU's bias that its reset gate multiplies."""

    node: Node
    index: int
    recurrence: Value
    inner_bias: Value

    @property
    def size(self) -> int:
        return self.recurrence.shape[1]


# From the gates' inputs at one step, and the states, to the next states.
Cell = Callable[[_Direction, Value, list[Value]], list[Value]]


def _lstm(layer: _Direction, gates: Value, states: list[Value]) -> list[Value]:
    hidden, memory = states
    gates, candidate = split(_product(layer.recurrence, hidden, gates), 0, [3 * layer.size, layer.size])
    let_in, let_out, keep = split(apply("Sigmoid", gates), 0, [layer.size] * 3)
    memory = keep * memory + let_in * apply("Tanh", candidate)
    return [let_out * apply("Tanh", memory), memory]


def _gru(layer: _Direction, gates: Value, states: list[Value]) -> list[Value]:
    (hidden,), sizes = states, [2 * layer.size, layer.size]
    gates, candidate = split(gates, 0, sizes)
    for_gates, for_candidate = split(layer.recurrence, 0, sizes)
    keep, reset = split(apply("Sigmoid", _product(for_gates, hidden, gates)), 0, [layer.size] * 2)
    if layer.node.get("linear_before_reset"):
        candidate += reset * _product(for_candidate, hidden, layer.inner_bias)
    else:
        candidate = _product(for_candidate, reset * hidden, candidate + layer.inner_bias)
    candidate = apply("Tanh", candidate)
    return [candidate + keep * (hidden - candidate)]


def _plain(layer: _Direction, gates: Value, states: list[Value]) -> list[Value]:
    activation = layer.node.get("activations", ["Tanh"] * 2)[layer.index]
    return [apply(activation, _product(layer.recurrence, states[0], gates))]


def _product(weights: Value, state: Value, addend: Value) -> Value:
    """The way back uses one transposed copy of the weights for every step."""
    result = apply("Gemm", weights, state, addend)
    return with_gradient(result, _product_gradient, [weights, state, addend], [weights, state])


def _product_gradient(upstream: Value, index: int, weights: Value, state: Value) -> Value:
    if index == 0:
        return apply("Gemm", upstream, state, transB=1)
    return apply("Gemm", transpose(weights, [1, 0]), upstream) if index == 1 else upstream


def _unroll(node: Node, cell: Cell) -> list[Value]:
    if node.input(7) is not ABSENT:
        raise ShapeError("an LSTM has peepholes, which have no rule")
    if (steps := node.inputs[0].shape[0]) > LONGEST_SEQUENCE:
        raise ShapeError(f"a recurrent layer has {steps:,} steps, and at most {LONGEST_SEQUENCE:,} can train")
    runs = [_run(node, index, cell) for index in range(node.inputs[1].shape[0])]
    return [concat(values, -3) for values in zip(*runs, strict=True)]


def _run(node: Node, index: int, cell: Cell) -> list[Value]:
    """One direction's outputs, and then its last states, each with an axis for the direction."""
    steps, rows, _ = node.inputs[0].shape
    layer, gates = _prepare(node, index)
    states = [_first_state(node.input(5 + k), index, (layer.size, rows)) for k in range(1 + (cell is _lstm))]
    outputs = {}
    for step in range(steps)[:: -1 if index or node.get("direction") == "reverse" else 1]:
        new = cell(layer, gates[step], states)
        outputs[step] = new[0]
        if node.input(4) is not ABSENT:
            going = reshape(indicator("Greater", node.input(4), constant(step, "int32")), (1, rows))
            outputs[step] *= going
            new = [old + (value - old) * going for old, value in zip(states, new, strict=True)]
        states = new
    sequence = reshape(concat([outputs[step] for step in range(steps)], 0), (steps, layer.size, rows))
    return [
        reshape(transpose(sequence, [0, 2, 1]), (steps, 1, rows, layer.size)),
        *(reshape(transpose(state, [1, 0]), (1, rows, layer.size)) for state in states),
    ]


def _prepare(node: Node, index: int) -> tuple[_Direction, list[Value]]:
    """The inputs' share of every step's gates is one large product."""
    x, (steps, rows, _) = node.inputs[0], node.inputs[0].shape
    weights, recurrence = (_of_direction(value, index) for value in node.inputs[1:3])
    width, size = recurrence.shape
    biases = zeros((2 * width,)) if node.input(3) is ABSENT else _of_direction(node.input(3), index)
    bias, second = split(biases, 0, [width, width])
    inner = ABSENT
    if node.operator == "GRU":
        outer, inner = split(second, 0, [2 * size, size])
        second, inner = concat([outer, zeros((size,))], 0), reshape(inner, (size, 1)) + zeros((size, rows))
    gates = apply("Gemm", reshape(x, (steps * rows, -1)), weights, bias + second, transB=1)
    gates = reshape(transpose(reshape(gates, (steps, rows, width)), [0, 2, 1]), (steps * width, rows))
    return _Direction(node, index, recurrence, inner), split(gates, 0, [width] * steps)


def _first_state(given: Value, index: int, shape: tuple[int, int]) -> Value:
    """Zeros are known by their content, since a file may hold them for another batch size."""
    if given is ABSENT or (given.constant is not None and not given.constant.any()):
        return zeros(shape)
    return transpose(_of_direction(given, index), [1, 0])


def _of_direction(value: Value, index: int) -> Value:
    return reshape(part(value, 0, index, index + 1), value.shape[1:])


def _layer(cell: Cell, activations: list[list[str]], **attributes: list[int] | None) -> Lowering:
    handled = {"direction": ANY, "hidden_size": ANY, "layout": [0], **attributes}
    both_ways = [first + second for first in activations for second in activations]
    return Lowering(lambda node: _unroll(node, cell), {**handled, "activations": [*activations, *both_ways]})


FORMS = {
    "GRU": _layer(_gru, [["Sigmoid", "Tanh"]], linear_before_reset=ANY),
    "LSTM": _layer(_lstm, [["Sigmoid", "Tanh", "Tanh"]], input_forget=[0]),
    "RNN": _layer(_plain, [["Tanh"], ["Relu"]]),
}
