"""Joins a network, a loss and an optimiser into a plan."""

from collections.abc import Iterable, Sequence
from math import prod

from coordinator.compiler.emitter import emit
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.graph import Node, ShapeError, Value, nodes_in_order
from coordinator.compiler.losses import attach_loss
from coordinator.compiler.network import Network
from coordinator.compiler.optimizers import Sgd
from coordinator.compiler.passes import optimize
from edge_agent.core import plan as names
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import SLICE_BYTES, Loss, Plan

# Importing ONNX Runtime and opening a session, whatever the model.
_RUNTIME_BYTES = 44 << 20


def build_plan(network: Network, loss: Loss, optimizer: Sgd) -> Plan:
    """The plan trains those of the network's weights that affect the loss."""
    (output,) = optimize([network.output])
    objective = attach_loss(output, loss)
    rows, weights = network.features.shape[0], list(network.weights.values())
    row_weights, rate = Value((rows, 1)), Value(())

    def differentiate(factors: Value) -> dict[Value, Value]:
        return backpropagate(objective.scores, objective.slopes * factors, weights)

    try:
        update = optimizer.update(differentiate, row_weights, rate)
    except ShapeError as error:
        raise EdgefedError(f"The model has no gradient: {error}. Export it with fixed sizes.") from error
    state = update.weights | update.state
    row_losses, *next_state = optimize([objective.row_losses, *state.values()])
    batch = {names.FEATURES: network.features, names.TARGETS: objective.targets}
    step_graph = emit(
        batch | {names.ROW_WEIGHTS: row_weights, names.LEARNING_RATE: rate} | _as_state(state),
        {names.ROW_LOSSES: row_losses} | {names.next_state_name(i): v for i, v in enumerate(next_state)},
    )
    forward_graph = emit(
        batch | _as_state(update.weights),
        {names.OUTPUT: output, names.SCORES: objective.scores, names.ROW_LOSSES: objective.row_losses},
    )
    return Plan(
        shapes={name: value.shape for name, value in network.weights.items()},
        optimizer_shapes=tuple(value.shape for value in update.state),
        input_shape=network.features.shape[1:],
        output_shape=output.shape[1:],
        loss=loss,
        batch_size=rows,
        memory_bytes=_memory_bytes(network, [row_losses, *next_state]) + 4 * len(step_graph),
        step_graph=step_graph,
        forward_graph=forward_graph,
    )


def _as_state(values: Iterable[Value]) -> dict[str, Value]:
    return {names.state_name(index): value for index, value in enumerate(values)}


def _memory_bytes(network: Network, outputs: Sequence[Value]) -> int:
    """Errs high: the runtime reuses some intermediate values' memory, but which is its own choice."""
    nodes = nodes_in_order(outputs)
    # A Reshape shares its input's memory. The outputs, one copy of the state, are among these values.
    computed = _bytes(value for node in nodes if node.operator != "Reshape" for value in node.outputs)
    # The weights as they arrive, once decoded, and as they are returned.
    given_and_returned = 3 * _bytes(network.weights.values())
    data = 4 * max(SLICE_BYTES, _bytes([network.features]))
    scratch = max(map(_scratch_bytes, nodes))
    return _RUNTIME_BYTES + computed + _bytes(outputs) + given_and_returned + data + scratch


def _scratch_bytes(node: Node) -> int:
    """A convolution may unfold every window of one example."""
    if node.operator not in ("Conv", "ConvTranspose"):
        return 0
    positions = node.output if node.operator == "Conv" else node.inputs[0]
    return 4 * prod(positions.shape[2:]) * prod(node.inputs[1].shape[1:])


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.size * value.dtype.itemsize for value in values)
