"""LSTM, GRU and plain recurrent layers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from coordinator.compiler.cost import filled_lanes
from coordinator.compiler.forms.scanning import Cell, Product, as_rows, scan
from coordinator.compiler.gradients.rule import ANY
from coordinator.compiler.graph import (
    ABSENT,
    FLOAT,
    Node,
    ShapeError,
    Value,
    apply,
    concat,
    constant,
    expand,
    indicator,
    part,
    reshape,
    split,
    transpose,
    zeros,
)
from coordinator.compiler.lowering.lowering import Lowering

# Writing, transposing and reading back a value takes as long as this many multiplications.
_MOVING = 50
_CACHED_VALUES = 1 << 20


class _Direction:
    """One direction of a layer, with its weights."""

    def __init__(self, node: Node, index: int) -> None:
        self.node, self.index = node, index
        self.steps, self.rows, _ = node.inputs[0].shape
        self.weights, self.recurrence = (self._own(value) for value in node.inputs[1:3])
        width, self.size = self.recurrence.shape
        biases = zeros((2 * width,)) if node.input(3) is ABSENT else self._own(node.input(3))
        self.bias, self.recurrent_bias = split(biases, 0, [width, width])

    def project(self, weights: Value, bias: Value) -> Value:
        """The inputs' share in every step's gates is one large product."""
        gates = apply(
            "Gemm", reshape(self.node.inputs[0], (self.steps * self.rows, -1)), weights, bias, transB=1
        )
        return transpose(reshape(gates, (self.steps, self.rows, -1)), [0, 2, 1])

    def terms(self, recurrence: Value, weights: Value, bias: Value) -> tuple[Value, Value]:
        """The weights and the sequence of a step's product.

        Where their projection would fall out of the caches, narrow inputs join the state instead.
        """
        x = self.node.inputs[0]
        width, is_large = x.shape[2], self.steps * self.rows * bias.size > _CACHED_VALUES
        cheaper = width * filled_lanes(self.rows) <= (width + _MOVING) * self.rows
        if not (is_large and cheaper and width <= self.size):
            return recurrence, self.project(weights, bias)
        ones = expand(constant(1, FLOAT), (self.steps, 1, self.rows))
        joined = concat([recurrence, weights, reshape(bias, (-1, 1))], 1)
        return joined, concat([transpose(x, [0, 2, 1]), ones], 1)

    def run(self, cell: Cell, weights: list[Value], sequences: list[Value], states: int) -> list[Value]:
        """The layer's outputs, and then its last states, each with an axis for the direction."""
        node, going = self.node, None
        if node.input(4) is not ABSENT:
            steps = constant(np.arange(self.steps).reshape(-1, 1, 1), np.int32)
            going = indicator("Greater", reshape(node.input(4), (1, self.rows)), steps)
            cell, sequences = partial(_until_the_end, cell), [*sequences, going]
        reverse = self.index == 1 or node.get("direction") == "reverse"
        first = [self._first_state(node.input(5 + k)) for k in range(states)]
        results, last = (
            scan(cell, weights, sequences, first, reverse=reverse),
            0 if reverse else self.steps - 1,
        )
        return [
            reshape(as_rows(results[0] * going if going else results[0]), (self.steps, 1, self.rows, -1)),
            *(transpose(part(result, 0, last, last + 1), [0, 2, 1]) for result in results),
        ]

    def run_with_one_product(self, cell: Cell, states: int) -> list[Value]:
        weights, sequence = self.terms(self.recurrence, self.weights, self.bias + self.recurrent_bias)
        return self.run(cell, [weights], [sequence], states)

    def _first_state(self, given: Value) -> Value:
        """Zeros are known by their content, since a file may hold them for another batch size."""
        if given is ABSENT or (given.constant is not None and not given.constant.any()):
            return zeros((self.size, self.rows))
        return transpose(self._own(given), [1, 0])

    def _own(self, value: Value) -> Value:
        return reshape(part(value, 0, self.index, self.index + 1), value.shape[1:])


def _until_the_end(cell: Cell, product: Product, inputs: list[Value], states: list[Value]) -> list[Value]:
    """An example's states stand still beyond its length."""
    following = cell(product, inputs, states)
    return [old + (new - old) * inputs[-1] for old, new in zip(states, following, strict=True)]


def _lstm(layer: _Direction) -> list[Value]:
    if layer.node.input(7) is not ABSENT:
        raise ShapeError("an LSTM has peepholes, which have no rule")

    def cell(product: Product, _: list[Value], states: list[Value]) -> list[Value]:
        hidden, memory = states
        gates, candidate = split(product(0, hidden), 0, [3 * layer.size, layer.size])
        let_in, let_out, keep = split(apply("Sigmoid", gates), 0, [layer.size] * 3)
        memory = keep * memory + let_in * apply("Tanh", candidate)
        return [let_out * apply("Tanh", memory), memory]

    return layer.run_with_one_product(cell, 2)


def _gru(layer: _Direction) -> list[Value]:
    weights, recurrence, bias, recurrent_bias = (
        split(value, 0, [2 * layer.size, layer.size])
        for value in (layer.weights, layer.recurrence, layer.bias, layer.recurrent_bias)
    )
    gates, sequence = layer.terms(recurrence[0], weights[0], bias[0] + recurrent_bias[0])
    if resets_last := layer.node.get("linear_before_reset"):
        inner_bias = expand(reshape(recurrent_bias[1], (-1, 1)), (layer.steps, layer.size, layer.rows))
        inner, *sequences = recurrence[1], inner_bias, layer.project(weights[1], bias[1])
    else:
        inner, *sequences = layer.terms(recurrence[1], weights[1], bias[1] + recurrent_bias[1])

    def cell(product: Product, inputs: list[Value], states: list[Value]) -> list[Value]:
        (hidden,) = states
        keep, reset = split(apply("Sigmoid", product(0, hidden)), 0, [layer.size] * 2)
        candidate = apply(
            "Tanh", inputs[2] + reset * product(1, hidden) if resets_last else product(1, reset * hidden)
        )
        return [candidate + keep * (hidden - candidate)]

    return layer.run(cell, [gates, inner], [sequence, *sequences], 1)


def _plain(layer: _Direction) -> list[Value]:
    activation = layer.node.get("activations", ["Tanh"] * 2)[layer.index]
    return layer.run_with_one_product(
        lambda product, _, states: [apply(activation, product(0, states[0]))], 1
    )


def _layer(
    run: Callable[[_Direction], list[Value]], activations: list[list[str]], **more: list[int] | None
) -> Lowering:
    def lower(node: Node) -> list[Value]:
        directions = [run(_Direction(node, index)) for index in range(node.inputs[1].shape[0])]
        return [concat(values, -3) for values in zip(*directions, strict=True)]

    both_ways = [first + second for first in activations for second in activations]
    handled = {"activations": [*activations, *both_ways], "direction": ANY, "hidden_size": ANY, "layout": [0]}
    return Lowering(lower, {**handled, **more})


FORMS = {
    "GRU": _layer(_gru, [["Sigmoid", "Tanh"]], linear_before_reset=ANY),
    "LSTM": _layer(_lstm, [["Sigmoid", "Tanh", "Tanh"]], input_forget=[0]),
    "RNN": _layer(_plain, [["Tanh"], ["Relu"]]),
}
