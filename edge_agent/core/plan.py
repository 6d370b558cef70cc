"""A compiled model: everything that a device needs to train it, except the trainable values."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.interface import Port
from edge_agent.core.records import pack, unpack
from edge_agent.core.scoring import Loss as Loss
from edge_agent.core.scoring import Scoring

FORMAT_VERSION = 1

# How much of a dataset a trainer converts at a time.
SLICE_BYTES = 1 << 18

Weights = dict[str, NDArray[np.float32]]

# The names by which a plan's graphs are fed and read.
FEATURES = "features"
TARGETS = "targets"
ROW_WEIGHTS = "row_weights"
LEARNING_RATE = "learning_rate"
ROW_LOSSES = "row_losses"
SCORES = "scores"
OUTPUT = "output"


def state_name(index: int) -> str:
    return f"state_{index}"


def next_state_name(index: int) -> str:
    return f"next_state_{index}"


def targets_type(loss: Loss, rows: int, outputs: int) -> tuple[tuple[int, int], str]:
    """The shape and dtype of a batch's targets: a class for each row, or a number for each output."""
    return ((rows, 1), "int64") if loss == "cross_entropy" else ((rows, outputs), "float32")


def require_shapes(weights: Mapping[str, NDArray[Any]], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name in [*shapes, *weights]:
        found = np.shape(weights[name]) if name in weights else None
        if found != shapes.get(name):
            raise EdgefedError(
                f"These weights belong to another model: the shape of {name!r} is {found} in them "
                f"and {shapes.get(name)} in this one."
            )


@dataclass(frozen=True)
class _Envelope:
    """Any release can read this much, and so tell a newer plan from a damaged one."""

    version: int
    body: bytes


@dataclass(frozen=True)
class Plan:
    """Two ONNX graphs for batches of exactly `batch_size` rows.

    The state is the weights in the order of `shapes`, then the optimiser's tensors. `step_graph` takes a
    batch and the state to the next state. `forward_graph` takes a batch and the weights to the output.
    """

    shapes: dict[str, tuple[int, ...]]
    optimizer_shapes: tuple[tuple[int, ...], ...]
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    loss: Loss
    batch_size: int
    memory_bytes: int
    step_graph: bytes
    forward_graph: bytes

    def __post_init__(self) -> None:
        shapes = [(self.batch_size,), self.input_shape, self.output_shape, *self.state_shapes]
        if not self.shapes or any(size < 1 for shape in shapes for size in shape):
            raise EdgefedError("A plan needs weights, and sizes of at least 1.")

    def __repr__(self) -> str:
        return f"<Plan: {self.parameters:,} parameters, {self.loss}, batches of {self.batch_size}>"

    @property
    def parameters(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    @property
    def inputs(self) -> tuple[Port, ...]:
        return (Port(FEATURES, "float32", (None, *self.input_shape)),)

    @property
    def scoring(self) -> Scoring:
        return Scoring.of(self.loss, self.output_shape)

    @property
    def state_shapes(self) -> list[tuple[int, ...]]:
        return [*self.shapes.values(), *self.optimizer_shapes]

    @property
    def targets_type(self) -> tuple[tuple[int, int], str]:
        return targets_type(self.loss, self.batch_size, prod(self.output_shape))

    def to_bytes(self) -> bytes:
        return pack(_Envelope(FORMAT_VERSION, pack(self)))

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        return unpack(_open_envelope(data), cls)


@dataclass(frozen=True)
class _PlanFile:
    plan: bytes
    weights: dict[str, bytes]


def pack_plan_file(plan: Plan, weights: Weights) -> bytes:
    values = {name: weights[name].astype("<f4").tobytes() for name in plan.shapes}
    return pack(_PlanFile(plan.to_bytes(), values))


def unpack_plan_file(data: bytes) -> tuple[Plan, Weights]:
    file = unpack(data, _PlanFile)
    plan = Plan.from_bytes(file.plan)
    sizes = {name: 4 * prod(shape) for name, shape in plan.shapes.items()}
    if sizes != {name: len(values) for name, values in file.weights.items()}:
        raise BadMessage("the weights don't fit the plan")
    return plan, {
        name: np.frombuffer(file.weights[name], "<f4").reshape(shape) for name, shape in plan.shapes.items()
    }


def _open_envelope(data: bytes) -> bytes:
    envelope = unpack(data, _Envelope)
    if envelope.version != FORMAT_VERSION:
        raise EdgefedError(
            f"This plan has format {envelope.version}, and this edgefed reads format {FORMAT_VERSION}. "
            "Install the same release on the coordinator and the device."
        )
    return envelope.body
