"""What a model takes, with every size fixed, and made-up examples to try it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from coordinator.compiler.graph import Shape
from coordinator.compiler.inspection import read_port
from coordinator.compiler.model_file import MOVING, attributes_of, data_inputs
from edge_agent.core.errors import EdgefedError
from edge_agent.core.interface import Port, feed_for, join_rows, joined_shape
from edge_agent.core.settings import require


@dataclass(frozen=True)
class Signature:
    """`rows` is the batch size that the file fixes, if it does. `limits` are those of a plan.

    A model that outputs its own loss takes the labels at `targets`, and may predict at a second output.
    """

    inputs: tuple[Port, ...]
    targets: Port | None
    outputs: tuple[str, ...]
    rows: int | None
    limits: dict[str, int]

    def made_up(self, rows: int, seed: int) -> NDArray[np.float32]:
        return made_up(self.inputs, self.limits, rows, seed)

    def feed(self, x: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        """For the file itself, with labels of 0."""
        labels = [self.targets] if self.targets else []
        blank = {port.name: np.zeros((len(x), *port.example_shape), port.dtype) for port in labels}
        return feed_for(self.inputs, x) | blank


def made_up(inputs: Sequence[Port], limits: Mapping[str, int], rows: int, seed: int) -> NDArray[np.float32]:
    """Joined examples that any model should accept."""
    random = np.random.default_rng(seed)

    def values(port: Port) -> NDArray[Any]:
        shape = (rows, prod(port.example_shape))
        if port.dtype == "float32":
            return random.uniform(0.1, 1, shape)
        # Whole numbers that pick from no table are mostly masks and lengths.
        return random.integers(limits[port.name], size=shape) if port.name in limits else np.ones(shape)

    return (
        join_rows([values(port) for port in inputs]).astype(np.float32).reshape(rows, *joined_shape(inputs))
    )


def read_signature(graph: onnx.GraphProto, example_shapes: Sequence[Shape], *, own_loss: bool) -> Signature:
    """`example_shapes` fix open sizes. There is one for each input, or one for all."""
    ports = [read_port(value) for value in data_inputs(graph)]
    require(bool(ports and graph.output), "The model needs an input and an output. Export it with both.")
    for port in ports:
        require(
            port.dtype.startswith(("float32", "int", "uint", "bool")),
            f"The model's input {port.name!r} is {port.dtype}. Export it with float32, as after .float().",
        )
    outputs = graph.output[: 2 if own_loss else 1]
    for port in map(read_port, outputs):
        require(
            port.dtype == "float32",
            f"The model's output {port.name!r} is {port.dtype}. Export it with float32 scores first.",
        )
    require(all(port.shape for port in ports), _NO_BATCH_AXIS)
    require(any(len(port.shape) > 1 or port.dtype != "float32" for port in ports), _NO_BATCH_AXIS)
    shapes = example_shapes if len(example_shapes) == len(ports) else [*example_shapes, ()][:1] * len(ports)
    rows = {port.shape[0] for port in ports} - {None}
    require(
        len(rows) <= 1, "The model's inputs differ in their first axis. Export each with the batch first."
    )
    fixed = [_fixed(port, shape) for port, shape in zip(ports, shapes, strict=True)]
    targets = fixed.pop() if own_loss and len(fixed) > 1 else None
    names = tuple(output.name for output in outputs)
    return Signature(tuple(fixed), targets, names, next(iter(rows), None), _limits(graph, fixed))


_NO_BATCH_AXIS = "The model's input has no batch axis. Export it with an example like x[None]."


def _fixed(port: Port, example: Shape) -> Port:
    sizes = port.shape[1:]
    if len(example) == len(sizes):
        sizes = tuple(size or int(given) for size, given in zip(sizes, example, strict=True))
    if None in sizes:
        raise EdgefedError(
            f"Axis {sizes.index(None) + 1} of the model's input {port.name!r} has no fixed size. "
            "Give one example's shape as `input_shape`, or export with only the batch size symbolic."
        )
    return replace(port, shape=(None, *sizes))


def _limits(graph: onnx.GraphProto, ports: Sequence[Port]) -> dict[str, int]:
    """How many rows the smallest table has that each whole-number input picks from."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    origins = {port.name: port.name for port in ports if port.dtype != "float32"}
    limits: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in MOVING and node.op_type != "Slice" and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in tables and node.input[1] in origins:
            rows, name = tables[node.input[0]][attributes_of(node).get("axis", 0)], origins[node.input[1]]
            limits[name] = min(rows, limits.get(name, rows))
    return limits
