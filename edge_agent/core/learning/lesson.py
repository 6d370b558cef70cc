"""What a rule can do with the device's data. The device provides it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.plan import Weights

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Fit:
    weights: Weights
    loss: float
    steps: int
    share: float
    """Of the steps that were planned. It is below 1 if the deadline came first."""


@dataclass(frozen=True)
class Bend:
    """What is added to each gradient: `pull * (weight - anchor)`, and `correction`."""

    pull: float = 0
    anchor: Weights | None = None
    correction: Weights | None = None


UNBENT = Bend()


class Lesson(Protocol):
    """Weights here are those that travel. The tensors that stay on the device train along, unseen."""

    statistics: tuple[str, ...]
    rate: float
    momentum: float
    epochs: int
    random: "np.random.Generator"

    @property
    def examples(self) -> int: ...

    def fit(
        self,
        start: Weights,
        bend: Bend = UNBENT,
        *,
        epochs: int | None = None,
        rate: float | None = None,
        only: Literal["shared", "local"] | None = None,
    ) -> Fit: ...

    def loss(self, weights: Weights) -> float: ...

    def batches(self) -> Iterator[Rows]:
        """The planned steps' rows, until the deadline."""

    def step(self, weights: Weights, rows: Rows, rate: float) -> Weights:
        """The change that one step on these rows makes."""

    def conclude(self, weights: Weights) -> Fit:
        """After `batches`."""

    def recall(self, what: str, like: Weights, lineage: str = "") -> Weights | None:
        """What an earlier round kept, if it has these shapes and this lineage."""

    def keep(self, what: str, weights: Weights, lineage: str = "") -> None: ...


def blend(*terms: tuple[float, Weights]) -> Weights:
    """The sum of each factor times its weights."""
    (first_factor, first), *rest = terms
    with np.errstate(over="ignore", invalid="ignore"):
        total: dict[str, Any] = {name: np.float32(first_factor) * tensor for name, tensor in first.items()}
        for factor, weights in rest:
            for name, tensor in weights.items():
                total[name] += tensor if factor == 1 else np.float32(factor) * tensor
    return {name: np.asarray(tensor) for name, tensor in total.items()}


def difference(after: Weights, before: Weights) -> Weights:
    with np.errstate(over="ignore", invalid="ignore"):
        return {name: np.asarray(tensor - before[name]) for name, tensor in after.items()}


def zeros_like(weights: Weights) -> Weights:
    return {name: np.zeros_like(tensor) for name, tensor in weights.items()}
