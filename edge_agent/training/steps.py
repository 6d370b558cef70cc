"""Two ways to take one training step: on the whole batch, or a slice at a time in less memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core import plan as names
from edge_agent.core.plan import Plan, Slicing, Turn, numbered
from edge_agent.training.buffers import Batch, State, aligned_zeros
from edge_agent.training.runtime import Arrays, BoundCall, Session
from edge_agent.training.threads import Call, QuickestThreads

# Beyond this, nodes are large and memory counts for more than the time to allocate it.
_LARGE_PLAN_BYTES = 80 << 20

# Trains on a batch's features and targets, and returns its loss.
Step = Callable[[NDArray[Any], NDArray[Any], "np.random.Generator"], float]


class Machine:
    """Loads a plan's graphs, and binds them to the state and to the inputs that no batch changes."""

    def __init__(self, state: State, inputs: Arrays, threads: int, memory_bytes: int) -> None:
        self.state, self._inputs, self._threads = state, inputs, threads
        self._frugal = memory_bytes > _LARGE_PLAN_BYTES

    def load(self, graph: bytes, inputs: Arrays, outputs: Arrays) -> Call:
        """The call reads the state's current side, and may write the other."""
        return QuickestThreads(partial(self._bound, graph, inputs, outputs), self._threads)

    def _bound(self, graph: bytes, inputs: Arrays, outputs: Arrays, threads: int) -> Call:
        session, state = Session(graph, threads=threads, repeated=True, frugal=self._frugal), self.state

        def bind(side: int) -> BoundCall:
            return session.bind(
                {**self._inputs, **inputs, **numbered("state", state.sides[side])},
                {**outputs, **numbered("next_state", state.sides[side ^ 1])},
            )

        calls = [bind(0), bind(1)]
        return lambda: calls[state.side]()


class WholeStep:
    def __init__(self, plan: Plan, machine: Machine, turn: Turn) -> None:
        self._state, self._loss = machine.state, aligned_zeros((1, 1))
        self._batch = Batch(plan, plan.batch_size, plan.coins)
        self._run = machine.load(plan.step_graphs[turn], self._batch.inputs, {names.LOSS: self._loss})

    def __call__(self, features: NDArray[Any], targets: NDArray[Any], random: "np.random.Generator") -> float:
        self._batch.load_features(features)
        self._batch.load_targets(targets)
        self._batch.flip_coins(random)
        self._run()
        self._state.side ^= 1
        return float(self._loss[0, 0])


class SlicedStep:
    """Each slice leaves its gradient in the state's idle side, from where it is added to the total."""

    def __init__(self, plan: Plan, slicing: Slicing, machine: Machine, turn: Turn) -> None:
        self._state, self._loss = machine.state, aligned_zeros((1, 1))
        self._batch = Batch(plan, slicing.rows, slicing.coins)
        self._totals = [aligned_zeros(weight.shape) for weight in machine.state.weights.values()]
        self._differentiate = machine.load(slicing.graph, self._batch.inputs, {names.LOSS: self._loss})
        self._update = machine.load(slicing.update_graphs[turn], numbered("gradient", self._totals), {})

    def __call__(self, features: NDArray[Any], targets: NDArray[Any], random: "np.random.Generator") -> float:
        for total in self._totals:
            total.fill(0)
        loss = 0.0
        for start in range(0, len(features), self._batch.size):
            part = slice(start, start + self._batch.size)
            self._batch.load_features(features[part])
            self._batch.load_targets(targets, part)
            self._batch.flip_coins(random)
            loss += self._add_gradient()
        self._update()
        self._state.side ^= 1
        return loss

    def _add_gradient(self) -> float:
        self._differentiate()
        with np.errstate(all="ignore"):  # A fit that diverges is caught by its loss and weights.
            for total, gradient in zip(self._totals, self._state.sides[self._state.side ^ 1], strict=False):
                total += gradient
        return float(self._loss[0, 0])
