"""A compiled model: everything that a device needs to train it, except the trainable values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.interface import Port, joined_shape
from edge_agent.core.losses import Loss
from edge_agent.core.records import pack, pack_versioned, unpack, unpack_versioned
from edge_agent.core.scoring import Scoring

FORMAT_VERSION = 1

# How much of a dataset a trainer converts at a time.
SLICE_BYTES = 1 << 18
# How much of what a frozen backbone makes of a dataset a trainer keeps.
KEPT_FEATURE_BYTES = 32 << 20

Weights = dict[str, NDArray[np.float32]]

Shape = tuple[int, ...]
# Which weights a step updates.
Turn = Literal["all", "shared", "local"]

# The names by which a plan's graphs are fed and read.
FEATURES = "features"
TARGETS = "targets"
TARGET_WEIGHTS = "target_weights"
ROW_SHARES = "row_shares"
LEARNING_RATE = "learning_rate"
PULL = "pull"
LOSS = "loss"
SCORES = "scores"
OUTPUT = "output"

Series = Literal["state", "next_state", "gradient", "anchor", "correction", "coins", "constant"]
Item = TypeVar("Item")


def name_in(series: Series, index: int) -> str:
    return f"{series}_{index}"


def numbered(series: Series, items: Iterable[Item]) -> dict[str, Item]:
    return {name_in(series, index): item for index, item in enumerate(items)}


def require_shapes(weights: Mapping[str, NDArray[Any]], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name in [*shapes, *weights]:
        found = np.shape(weights[name]) if name in weights else None
        if found != shapes.get(name):
            raise EdgefedError(
                f"These weights belong to another model: the shape of {name!r} is {found} in them "
                f"and {shapes.get(name)} in this one."
            )


@dataclass(frozen=True)
class LocalTerms:
    """What a strategy adds to each gradient: `pull * (weight - anchor)` if `pulled`, and a correction.

    With `in_turns`, a fit can update only the shared weights or only the local ones.
    """

    pulled: bool = False
    corrected: bool = False
    in_turns: bool = False


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: Shape
    content: bytes = field(repr=False)

    def __post_init__(self) -> None:
        kind = np.dtype(self.dtype)
        if kind.kind not in "biuf" or len(self.content) != kind.itemsize * prod(self.shape):
            raise EdgefedError("A plan's tensor must hold numbers that fill its shape.")

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Tensor":
        return cls(array.dtype.name, array.shape, array.tobytes())

    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.content, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Coins:
    """Flips that a dropout needs afresh for each step. Each is 1 with this chance, and else 0."""

    shape: Shape
    chance: float


@dataclass(frozen=True)
class Slicing:
    """A step in less memory: `graph` gives the gradient of `rows` rows, and an update applies their sum."""

    rows: int
    memory_bytes: int
    graph: bytes
    update_graphs: dict[Turn, bytes]
    coins: tuple[Coins, ...] = ()


@dataclass(frozen=True)
class Backbone:
    """The frozen front of a model. Its outputs for an example, end to end, are `width` features."""

    graph: bytes
    rows: int
    width: int


@dataclass(frozen=True, kw_only=True)
class Plan:
    """ONNX graphs for batches of exactly `batch_size` rows.

    The state is the tensors of `shapes`, then the local ones, then the optimiser's. A step graph takes a
    batch and the state to the next state. `forward_graph` takes a batch and the state to the output.
    """

    shapes: dict[str, Shape]
    """The tensors that travel: trained ones, and `statistics`, which are measured."""
    statistics: tuple[str, ...] = ()
    local_values: dict[str, Tensor] = field(default_factory=dict)
    """What the tensors that stay on the device start from."""
    optimizer_shapes: tuple[Shape, ...] = ()
    updated_in_place: tuple[int, ...] = ()
    """The places in the state of tensors that a step may overwrite, since it has finished reading them."""
    constants: tuple[Tensor, ...] = ()
    """The large ones, such as frozen weights, which the graphs share."""
    inputs: tuple[Port, ...]
    index_limits: dict[str, int] = field(default_factory=dict)
    """For each input that picks rows of a table, how many rows there are."""
    output_shape: Shape
    scoring: Scoring
    terms: LocalTerms = LocalTerms()
    batch_size: int
    memory_bytes: int
    step_graphs: dict[Turn, bytes]
    coins: tuple[Coins, ...] = ()
    forward_graph: bytes
    slicing: Slicing | None = None
    backbone: Backbone | None = None

    def __post_init__(self) -> None:
        rows = [self.batch_size, *(part.rows for part in (self.slicing, self.backbone) if part)]
        shapes = [rows, self.input_shape, self.feature_shape, self.output_shape, *self.state_shapes]
        if not self.shapes or any(size < 1 for shape in shapes for size in shape):
            raise EdgefedError("A plan needs weights, and sizes of at least 1.")

    def __repr__(self) -> str:
        return f"<Plan: {self.parameters:,} parameters, {self.loss}, batches of {self.batch_size}>"

    @property
    def parameters(self) -> int:
        """How many values travel."""
        return sum(prod(shape) for shape in self.shapes.values())

    @property
    def local_shapes(self) -> dict[str, Shape]:
        return {name: tensor.shape for name, tensor in self.local_values.items()}

    @property
    def state_shapes(self) -> list[Shape]:
        return [*self.shapes.values(), *self.local_shapes.values(), *self.optimizer_shapes]

    @property
    def input_shape(self) -> Shape:
        """Of one example, with several inputs joined."""
        return joined_shape(self.inputs)

    @property
    def feature_shape(self) -> Shape:
        """Of one example as the graphs take it."""
        return (self.backbone.width,) if self.backbone else self.input_shape

    @property
    def loss(self) -> Loss:
        return self.scoring.loss

    @property
    def least_memory_bytes(self) -> int:
        return self.slicing.memory_bytes if self.slicing else self.memory_bytes

    def to_bytes(self) -> bytes:
        return pack_versioned(self, FORMAT_VERSION)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        return unpack_versioned(data, cls, FORMAT_VERSION)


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
