"""The trained part of a model's forward pass, at any batch size."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod

import onnx

from coordinator.compiler.adapters import adapted
from coordinator.compiler.backbone import Front
from coordinator.compiler.forms import Form, lower
from coordinator.compiler.gradients.rule import OWN_GRADIENT
from coordinator.compiler.graph import (
    Node,
    Shape,
    ShapeError,
    Value,
    cast,
    make_node,
    nodes_in_order,
    part,
    reshape,
)
from coordinator.compiler.reader import read_graph
from edge_agent.core.errors import EdgefedError
from edge_agent.core.interface import Port, joined_shape

BATCH_CURE = "Export it with a symbolic batch size as the first axis of its input and output."


@dataclass(frozen=True)
class Network:
    """`output` is what trains, and `prediction` what an application reads. Only an own loss parts them."""

    features: Value
    targets: Value
    weights: dict[str, Value]
    output: Value
    prediction: Value

    @property
    def rows(self) -> int:
        return self.features.shape[0]

    def form(self, *, training: bool) -> Form:
        return lower(self.output, list(self.weights.values()), self.rows, training=training)

    @property
    def has_batch_loss(self) -> bool:
        """Whether the output is one loss for the whole batch."""
        return self.output.rank == 0


def read_network(
    graph: onnx.GraphProto, front: Front, weights: Mapping[str, Value], rows: int, *, own_loss: bool = False
) -> Network:
    if front.signature.rows or rows > 1:
        return _with_batch_size(_trace(graph, front, weights, front.signature.rows or rows, own_loss), rows)
    # At one row, a bare Squeeze would take the batch axis too. But not every model can be resized from two.
    with suppress(EdgefedError):
        return _with_batch_size(_trace(graph, front, weights, 2, own_loss), rows)
    return _trace(graph, front, weights, rows, own_loss)


def _trace(
    graph: onnx.GraphProto, front: Front, weights: Mapping[str, Value], traced: int, own_loss: bool
) -> Network:
    signature = front.signature
    labels = [signature.targets] if signature.targets else []
    features = Value((traced, *_feature_shape(front)))
    targets = Value((traced, prod(labels[0].example_shape) if labels else 1))
    given = front.outlines(traced) | _parts(features, front.ports) | _parts(targets, labels)
    outputs = read_graph(graph, given | adapted(graph, weights), signature.outputs)
    output, prediction = (_by_rows(value, features, own_loss) for value in (outputs[0], outputs[-1]))
    return Network(features, targets, dict(weights), output, prediction)


def _feature_shape(front: Front) -> Shape:
    shape = joined_shape(front.ports)
    return (prod(shape),) if front.model else shape


def _parts(joined: Value, ports: Sequence[Port]) -> dict[str, Value]:
    rows, start, parts = joined.shape[0], 0, {}
    for port in ports:
        values = part(reshape(joined, (rows, -1)), 1, start, start := start + prod(port.example_shape))
        parts[port.name] = cast(reshape(values, (rows, *port.example_shape)), port.dtype)
    return parts


def _by_rows(output: Value, features: Value, own_loss: bool) -> Value:
    rows = features.shape[0]
    if own_loss and output.size == 1:
        return reshape(output, ())
    if rows == 1 and output.shape[:1] != (1,):
        return reshape(output, (1, *output.shape))
    if output.shape[:1] != (rows,):
        raise EdgefedError(
            f"The model turns {features.shape} into {output.shape}, not into a row for each example. "
            + BATCH_CURE
        )
    return output


def _with_batch_size(network: Network, rows: int) -> Network:
    if network.rows == rows:
        return network
    new = {value: Value((rows, *value.shape[1:])) for value in (network.features, network.targets)}
    try:
        for node in nodes_in_order([network.output, network.prediction]):
            inputs = [new.get(value, value) for value in node.inputs]
            new.update(zip(node.outputs, _resized(node, inputs, network.rows), strict=True))
        output, prediction = (
            reshape(new.get(value, value), (rows, *value.shape[1:]) if value.rank else ())
            for value in (network.output, network.prediction)
        )
    except ShapeError as error:
        raise EdgefedError(f"The model doesn't run on batches of {rows}: {error}. {BATCH_CURE}") from error
    return replace(
        network,
        features=new[network.features],
        targets=new[network.targets],
        output=output,
        prediction=prediction,
    )


def _resized(node: Node, inputs: list[Value], traced: int) -> list[Value]:
    """Exporters write the batch size into each Reshape, as all or a factor of one axis."""
    if node.operator == OWN_GRADIENT:
        return make_node(node.operator, inputs, node.attributes, inputs[:1]).outputs
    if node.operator != "Reshape" or inputs[0].size == node.inputs[0].size:
        return make_node(node.operator, inputs, node.attributes, len(node.outputs)).outputs
    pairs = enumerate(zip(node.inputs[0].shape, inputs[0].shape, strict=True))
    before = prod(node.inputs[0].shape[: next(axis for axis, (old, new) in pairs if old != new)])
    shape = list(node.output.shape or (1,))
    # The batch's axis is the first that reaches past what lay before it.
    axis = next((a for a in range(len(shape)) if prod(shape[: a + 1]) >= before * traced), 0)
    if before > 1 and traced == 1 and shape[axis + 1 : axis + 2] == [1]:
        axis += 1
    shape[axis] = shape[axis] * inputs[0].size // node.output.size
    return [reshape(inputs[0], shape)]
