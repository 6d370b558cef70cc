"""What an application sees of a model: its inputs and outputs, and how rows of data feed them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import EdgefedError
from edge_agent.core.losses import Loss
from edge_agent.core.scoring import Ending, Scoring
from edge_agent.core.settings import require


@dataclass(frozen=True)
class Port:
    """`dtype` is numpy's name for the element type. A symbolic size is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    @property
    def shape_text(self) -> str:
        return f"[{', '.join('any' if size is None else str(size) for size in self.shape)}]"

    @property
    def example_shape(self) -> tuple[int, ...]:
        require(
            len(self.shape) > 0 and None not in self.shape[1:],
            f"The model's {self.name!r} has shape {self.shape_text}, so it doesn't say what one example is. "
            "Export it with the batch as the first axis, and every other size fixed.",
        )
        return tuple(size or 0 for size in self.shape[1:])

    def admits(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.shape) and all(
            size in (None, found) for size, found in zip(self.shape, shape, strict=True)
        )


@dataclass(frozen=True)
class Interface:
    """The first output is the one that is scored, and `ending` is the activation that makes it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    ending: Ending = "none"

    def __post_init__(self) -> None:
        require(bool(self.inputs and self.outputs), "A model needs an input and an output.")

    @property
    def example_shape(self) -> tuple[int, ...]:
        return joined_shape(self.inputs)

    @property
    def batch_size(self) -> int | None:
        """None if the model takes any number of rows."""
        return next((port.shape[0] for port in self.inputs if port.shape and port.shape[0]), None)

    def differences(self, other: "Interface") -> list[str]:
        """What an application that uses this model would find changed in `other`."""
        return [
            *_differences("input", self.inputs, other.inputs),
            *_differences("output", self.outputs, other.outputs),
        ]

    def features(self, loss: Loss) -> tuple[Port, ...]:
        """A model that outputs its own loss takes the labels at the last of several inputs."""
        return self.inputs[:-1] if loss == "model" and len(self.inputs) > 1 else self.inputs

    def scoring(self, loss: Loss, ignored_label: int | None = None) -> Scoring:
        """Raises EdgefedError unless rows of data can be fed to the model and scored with this loss."""
        joined_shape(self.inputs)
        output = self.outputs[0]
        for port in self.inputs:
            require(port.dtype != "object", f"The model's input {port.name!r} is text, and data is numbers.")
        require(
            output.dtype.startswith("float"),
            f"The model's first output, {output.name!r}, is {output.dtype}. Export it with its scores first.",
        )
        if self.ending == "softmax" and loss == "binary_cross_entropy":
            raise EdgefedError(f"The model ends in Softmax, which doesn't suit {loss}. Use cross_entropy.")
        if loss != "model":
            return replace(Scoring.of(loss, output.example_shape), ignored_label=ignored_label)
        labels = self.inputs[len(self.features(loss)) :]
        return Scoring(loss, labels[0].example_shape if labels else (), takes_targets=bool(labels))


def joined_shape(inputs: Sequence[Port]) -> tuple[int, ...]:
    """One example of several inputs is a stack of them if they are alike, and else one flat row."""
    shapes = [port.example_shape for port in inputs]
    if len(shapes) == 1:
        return shapes[0]
    return (len(shapes), *shapes[0]) if len(set(shapes)) == 1 else (sum(map(prod, shapes)),)


def join_rows(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Each example's parts end to end, in one flat row."""
    return np.concatenate([np.reshape(part, (len(part), prod(part.shape[1:]))) for part in parts], axis=1)


def filled_up(rows: NDArray[Any], size: int) -> NDArray[Any]:
    """Repeats real rows, as zeros could make a model divide by zero, and NaN survives a weight of 0."""
    return rows if len(rows) == size else rows[np.arange(size) % len(rows)]


def feed_for(inputs: Sequence[Port], rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Joined rows as the model's own graph takes them."""
    return {port.name: np.ascontiguousarray(part, port.dtype) for port, part in split_rows(inputs, rows)}


def split_rows(inputs: Sequence[Port], rows: NDArray[Any]) -> Iterator[tuple[Port, NDArray[Any]]]:
    """Each input's part of rows of `joined_shape`, still in the rows' own type."""
    flat, start = rows.reshape(len(rows), -1), 0
    for port in inputs:
        shape = port.example_shape
        yield port, flat[:, start : (start := start + prod(shape))].reshape(len(rows), *shape)


def _differences(
    kind: Literal["input", "output"], ours: Sequence[Port], theirs: Sequence[Port]
) -> Iterator[str]:
    names, new_names = ([port.name for port in ports] for ports in (ours, theirs))
    if names != new_names:
        yield f"its {kind}s are {', '.join(map(repr, new_names))}, not {', '.join(map(repr, names))}"
    same_names = sorted(names) == sorted(new_names) or len(names) != len(new_names)
    by_name = {port.name: port for port in theirs}
    for index, port in enumerate(ours):
        new = by_name.get(port.name) if same_names else theirs[index]
        if new and new.dtype != port.dtype:
            yield f"its {kind} {new.name!r} is {new.dtype}, not {port.dtype}"
        if new and new.shape != port.shape:
            yield f"its {kind} {new.name!r} has shape {new.shape_text}, not {port.shape_text}"
