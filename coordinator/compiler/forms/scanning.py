"""Runs a cell along a sequence in one Scan, and its gradient back along it in another.

A state has a column for each example. The weights are then the left factor of each step's product, which
the runtime reads in place, and each gate is one stretch of memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from coordinator.compiler.gradients import backpropagate_from
from coordinator.compiler.gradients.rule import with_gradient
from coordinator.compiler.graph import (
    Body,
    Value,
    apply,
    concat,
    make_node,
    nodes_in_order,
    reshape,
    transpose,
    zeros,
)
from coordinator.compiler.passes import run_passes, simplifying

# `product(k, state)` is the k-th weights times the state, plus this step of the k-th sequence. Weights that
# are wider than the state multiply the two joined instead.
Product = Callable[[int, Value], Value]
# From that, this step of each sequence, and the states, to the next states.
Cell = Callable[[Product, list[Value], list[Value]], list[Value]]

# Working these out again on the way back costs less than keeping them.
_CHEAP = ("Add", "Mul", "Split", "Sub")


def scan(
    cell: Cell,
    weights: Sequence[Value],
    sequences: Sequence[Value],
    states: Sequence[Value],
    *,
    reverse: bool,
) -> list[Value]:
    """For each state, its value after every step."""
    return [_Scan(cell, weights, sequences, states, reverse, index).result for index in range(len(states))]


@dataclass(frozen=True)
class _Step:
    """One step in both directions, in terms of stand-ins."""

    next_states: list[Value]
    backward: list[Value]
    """The gradient of each state, slice and product."""
    saved: list[Value]
    factors: list[Value]


class _Scan:
    """Gives the state at `index`. One whose result nothing reads is never run."""

    def __init__(
        self,
        cell: Cell,
        weights: Sequence[Value],
        sequences: Sequence[Value],
        states: Sequence[Value],
        reverse: bool,
        index: int,
    ) -> None:
        self._cell, self._reverse, self._index, self._steps = cell, reverse, index, sequences[0].shape[0]
        self._weights = [Value(value.shape) for value in weights]
        self._transposed = [Value(value.shape[::-1]) for value in weights]
        self._slices = [Value(value.shape[1:]) for value in sequences]
        self._states, self._carried = ([Value(value.shape) for value in states] for _ in range(2))
        self._upstream = Value(states[index].shape)
        step = self._step
        outputs = [*step.next_states, step.next_states[index], *step.saved]
        body = Body([*self._states, *self._slices], self._weights, outputs)
        result, *saved = self._run(body, states, sequences, weights, reverse)[len(states) :]
        self.result = with_gradient(
            result, self._gradient, [*states, *sequences, *weights], [*weights, *saved]
        )

    @cached_property
    def _step(self) -> _Step:
        factors: dict[int, Value] = {}
        # Nothing reads these but the gradient, which leaves each product's own in them.
        probes = [Value((weights.shape[0], self._upstream.shape[1])) for weights in self._weights]

        def product(index: int, state: Value) -> Value:
            weights, own = self._weights[index], self._slices[index]
            joined = weights.shape[1] > state.shape[0]
            factor, *addend = [concat([state, own], 0)] if joined else [state, own]
            factors[index], result = factor, apply("Gemm", weights, factor, *addend)
            sources = [factor, probes[index], *addend]
            return with_gradient(result, _product_gradient, sources, [self._transposed[index]])

        following = self._cell(product, self._slices, self._states)
        seeds = [*zip(following, self._carried, strict=True), (following[self._index], self._upstream)]
        wanted = [*self._states, *self._slices, *probes]
        found = backpropagate_from(seeds, wanted)
        backward = [found.get(value) or zeros(value.shape) for value in wanted]
        values = run_passes(
            [*following, *backward, *(factors[k] for k in sorted(factors))], simplifying.drop_own_gradients
        )
        following, backward, read = (
            values[: len(following)],
            values[len(following) : -len(factors)],
            values[-len(factors) :],
        )
        kept = {v for node in nodes_in_order(following) if node.operator not in _CHEAP for v in node.outputs}
        kept.update(wanted)
        needed = [v for node in nodes_in_order(backward, given=kept) for v in node.inputs if v in kept]
        return _Step(following, backward, list(dict.fromkeys([*read, *needed])), read)

    def _gradient(self, upstream: Value, index: int, *given: Value) -> Value:
        weights, saved = given[: len(self._weights)], given[len(self._weights) :]
        starts = [zeros(state.shape) for state in self._states]
        transposed = [transpose(value, [1, 0]) for value in weights]
        outputs = self._run(self._way_back, starts, [upstream, *saved], transposed, not self._reverse)
        if index < len(starts):
            return outputs[index]
        gradient = outputs[self._way_back.outputs.index(self._step.backward[index], len(starts))]
        if (index := index - len(starts) - len(self._slices)) < 0:
            return gradient
        # The weights' gradient is one large product over all the steps.
        factors = saved[self._step.saved.index(self._step.factors[index])]
        if gradient.shape[1:] == self._slices[index].shape:  # The projection needs these rows too.
            return apply("Gemm", as_rows(gradient), as_rows(factors), transA=1)
        columns = reshape(transpose(gradient, [1, 0, 2]), (gradient.shape[1], -1))
        return apply("Gemm", columns, as_rows(factors))

    @cached_property
    def _way_back(self) -> Body:
        backward, count = self._step.backward, len(self._states)
        outputs = [*backward[:count], *dict.fromkeys(backward[count:])]
        return Body([*self._carried, self._upstream, *self._step.saved], self._transposed, outputs)

    def _run(
        self,
        body: Body,
        states: Sequence[Value],
        sequences: Sequence[Value],
        weights: Sequence[Value],
        reverse: bool,
    ) -> list[Value]:
        stacked = [Value((self._steps, *value.shape)) for value in body.outputs[len(states) :]]
        attributes = {
            "_body": body,
            "num_scan_inputs": len(sequences),
            "scan_input_directions": [int(reverse)] * len(sequences),
            "scan_output_directions": [int(reverse)] * len(stacked),
        }
        return make_node("Scan", [*states, *sequences, *weights], attributes, [*states, *stacked]).outputs


def _product_gradient(upstream: Value, index: int, transposed: Value) -> Value:
    return upstream if index else apply("Gemm", transposed, upstream)


def as_rows(sequence: Value) -> Value:
    """From a column to a row for each example of each step."""
    return reshape(transpose(sequence, [0, 2, 1]), (-1, sequence.shape[1]))
