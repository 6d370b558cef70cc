"""A model's forward pass at the batch size of the plan, proven to match the file that it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from coordinator.compiler.emitter import emit
from coordinator.compiler.graph import Node, Shape, ShapeError, Value, reshape, rewrite
from coordinator.compiler.model_file import data_inputs
from coordinator.compiler.reader import read_graph
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.plan import Weights
from edge_agent.training.runtime import Session

_BATCH_CURE = "Export it with a symbolic batch size as the first axis of its input and output."


@dataclass(frozen=True)
class Signature:
    """`rows` is the batch size that the file fixes, if it does."""

    name: str
    rows: int | None
    shape: Shape


@dataclass(frozen=True)
class Network:
    features: Value
    weights: dict[str, Value]
    output: Value


def read_signature(graph: onnx.GraphProto, example_shape: Shape | None) -> Signature:
    inputs = data_inputs(graph)
    for kind, values in (("input", inputs), ("output", list(graph.output))):
        if len(values) != 1:
            names = ", ".join(value.name for value in values) or "none"
            raise EdgefedError(f"The model must have one {kind}, and has {names}. Export it with just one.")
        if (number := values[0].type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
            found = onnx.TensorProto.DataType.Name(number).lower()
            raise EdgefedError(f"The model's {kind} is {found}. Export it with float32, as after .float().")
    sizes = [max(size.dim_value, 0) for size in inputs[0].type.tensor_type.shape.dim]
    if len(sizes) < 2:
        raise EdgefedError("The model's input has no batch axis. Export it with an example like x[None].")
    if example_shape and len(example_shape) == len(sizes):
        sizes[1:] = [size or given for size, given in zip(sizes[1:], example_shape[1:], strict=True)]
    if not all(sizes[1:]):
        raise EdgefedError(
            f"Axis {sizes.index(0, 1)} of the model's input has no fixed size. "
            "Export it with only the batch size symbolic, or give compile_model an example."
        )
    return Signature(inputs[0].name, sizes[0] or None, tuple(sizes[1:]))


def read_network(graph: onnx.GraphProto, signature: Signature, weights: Weights, rows: int) -> Network:
    # At one row, a bare Squeeze would take the batch axis too.
    traced = Value((signature.rows or max(rows, 2), *signature.shape))
    values = {name: Value(array.shape) for name, array in weights.items()}
    (output,) = read_graph(graph, {signature.name: traced, **values})
    if traced.shape[0] == 1 and output.shape[:1] != (1,):
        output = reshape(output, (1, *output.shape))
    if output.shape[:1] != traced.shape[:1]:
        raise EdgefedError(
            f"The model turns {traced.shape} into {output.shape}, not into a row for each example. "
            + _BATCH_CURE
        )
    return with_batch_size(Network(traced, values, output), rows)


def with_batch_size(network: Network, rows: int) -> Network:
    """Exporters write the batch size into each Reshape, as all or a factor of the first axis."""
    if network.features.shape[0] == rows:
        return network

    def resize(node: Node, inputs: list[Value]) -> Value | None:
        if node.operator != "Reshape" or inputs[0].size == node.inputs[0].size:
            return None
        first, *rest = node.output.shape or (1,)
        return reshape(inputs[0], (first * inputs[0].size // node.output.size, *rest))

    features = Value((rows, *network.features.shape[1:]))
    try:
        (output,) = rewrite([network.output], resize, {network.features: features})
        return Network(features, network.weights, reshape(output, (rows, *network.output.shape[1:])))
    except ShapeError as error:
        raise EdgefedError(f"The model doesn't run on batches of {rows}: {error}. {_BATCH_CURE}") from error


def require_faithful(network: Network, model: bytes, signature: Signature, weights: Weights) -> None:
    """Runs the file and the network on the same examples, each among different neighbours.

    So it also proves that rows don't affect one another, on which the filling of short batches relies.
    """
    random = np.random.default_rng(0)
    ours = random.uniform(0.1, 1, network.features.shape).astype(np.float32)
    theirs = random.uniform(1, 2, (signature.rows or 3, *signature.shape)).astype(np.float32)
    theirs[0] = ours[-1]
    expected = _run(model, {signature.name: theirs})[0]
    found = evaluate(network, [network.output], ours, weights)[0][-1].ravel()
    if expected.size != len(theirs) * found.size or not _close(found, expected.ravel()[: found.size]):
        raise EdgefedError(
            "The model's output for an example depends on the rest of its batch, or on the batch's size. "
            f"Remove any step that mixes examples. {_BATCH_CURE}"
        )


def evaluate(
    network: Network, outputs: Sequence[Value], x: NDArray[np.float32], weights: Weights
) -> list[NDArray[np.float32]]:
    inputs = {f"weight_{index}": network.weights[name] for index, name in enumerate(weights)}
    graph = emit({"x": network.features, **inputs}, {f"y{i}": value for i, value in enumerate(outputs)})
    return _run(graph, {"x": x, **dict(zip(inputs, weights.values(), strict=True))})


def _close(found: NDArray[np.float32], expected: NDArray[np.float32]) -> bool:
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return bool(np.allclose(found, expected, rtol=0, atol=1e-3 * scale + 1e-6, equal_nan=True))


def _run(model: bytes, inputs: Weights) -> list[NDArray[np.float32]]:
    try:
        return Session(model, trusted=True).run(inputs)
    except SitOut as error:
        if error.reason is Reason.NO_RUNTIME:
            raise
        raise EdgefedError(f"{error} Export the model again, at opset 21 or lower.") from error
