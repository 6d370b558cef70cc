"""Estimates what training a plan adds to a device's memory."""

from collections.abc import Iterable, Sequence
from math import prod

from coordinator.compiler.graph import Node, Value, nodes_in_order
from edge_agent.core.plan import SLICE_BYTES, Plan

# Importing ONNX Runtime and opening a session, whatever the model.
_RUNTIME_BYTES = 44 << 20
# A loaded graph, against its encoding.
_GRAPH_GROWTH = 60
# A backbone's weights as they arrive, as the runtime parses them and as it packs them, and its activations.
_BACKBONE_COPIES = 5
# The runtime's order and placing of values are its own, and leave gaps.
_SLACK = 2


def standing_bytes(plan: Plan) -> int:
    """What a trainer holds between steps."""
    weights = 4 * sum(map(prod, [*plan.shapes.values(), *plan.local_shapes.values()]))
    # The weights as they arrive, once decoded, and as they are returned.
    copies = 3 + plan.terms.pulled + plan.terms.corrected
    return (
        _RUNTIME_BYTES
        + 2 * 4 * sum(map(prod, plan.state_shapes))
        + copies * weights
        + 2 * sum(len(tensor.content) for tensor in plan.constants)
        + _GRAPH_GROWTH * sum(map(len, plan.step_graphs.values()))
        + (_BACKBONE_COPIES * len(plan.backbone.graph) if plan.backbone else 0)
        + 4 * max(SLICE_BYTES, 4 * plan.batch_size * prod(plan.feature_shape))
    )


def working_bytes(outputs: Sequence[Value]) -> int:
    """The most that is alive at once while a graph runs, its inputs and outputs aside."""
    nodes = nodes_in_order(outputs)
    last_reader = {_owner(value): node for node in nodes for value in node.inputs}
    alive, results = set[Value](), set(outputs)
    held = peak = 0
    for node in nodes:
        made = {value for value in node.outputs if _owner(value) is value} - results
        alive |= made
        held += _bytes(made)
        peak = max(peak, held + _scratch_bytes(node))
        done = {
            v for v in [*map(_owner, node.inputs), *made] if v in alive and last_reader.get(v, node) is node
        }
        alive -= done
        held -= _bytes(done)
    return round(_SLACK * peak)


def _owner(value: Value) -> Value:
    """A Reshape shares its input's memory."""
    return node.inputs[0] if (node := value.made_by("Reshape")) else value


def _scratch_bytes(node: Node) -> int:
    """A convolution may unfold every window of one example."""
    if node.operator not in ("Conv", "ConvTranspose"):
        return 0
    positions = node.output if node.operator == "Conv" else node.inputs[0]
    return 4 * prod(positions.shape[2:]) * prod(node.inputs[1].shape[1:])


def _bytes(values: Iterable[Value]) -> int:
    return sum(value.size * value.dtype.itemsize for value in values)
