"""Lists everything in a model that can't be trained, all at once, before any shape is known."""

from collections.abc import Collection, Iterator

import onnx

from coordinator.compiler.gradients import RULES
from coordinator.compiler.lowering import LOWERINGS
from coordinator.compiler.model_file import (
    STANDARD_DOMAINS,
    all_nodes,
    attributes_of,
    node_label,
    subgraphs,
)
from coordinator.compiler.reader import STRUCTURAL
from edge_agent.core.errors import EdgefedError
from edge_agent.training.standard_operators import STANDARD_OPERATORS

# Their outputs are sizes, positions or truth values, through which no gradient flows.
_DISCRETE = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shape", "Size"}
_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}

TRAINING_MODE = "is in training mode. Call .eval() on the module before exporting or compiling it"


def require_supported(graph: onnx.GraphProto, weights: Collection[str]) -> None:
    """A gradient rule is needed only between a weight and the output."""
    varying, problems = set(weights), []
    nodes = _needed_nodes(graph)
    switched_off = _false_constants(graph)
    for node in nodes:
        # CastLike reads only the type of its second input.
        read = _reads(node)[:1] if node.op_type == "CastLike" else _reads(node)
        moving = [] if node.op_type in _DISCRETE else [i for i, name in enumerate(read) if name in varying]
        if moving:
            varying.update(filter(None, node.output))
        found = [*_running_problems(node, switched_off)] or [*_gradient_problems(node, moving)]
        problems += [f"  {node_label(node)} {problem}." for problem in found]
    if problems:
        cure = "Replace these layers with ones that docs/models.md lists, "
        cure += "or compile the module with every weight before them frozen."
        raise EdgefedError("\n".join(["The model can't be trained:", *problems, cure]))


def _running_problems(node: onnx.NodeProto, switched_off: Collection[str]) -> Iterator[str]:
    if node.domain not in STANDARD_DOMAINS:
        yield "is not a standard ONNX operator"
    elif node.op_type not in STANDARD_OPERATORS:
        yield "is newer than devices can run. Export at opset 21 or lower"
    elif node.op_type in _RANDOM:
        yield "draws random numbers"
    elif node.op_type in ("Loop", "Scan"):
        yield "is a loop"
    elif attributes_of(node).get("training_mode") or (
        node.op_type == "Dropout" and any(name not in switched_off for name in node.input[2:])
    ):
        yield TRAINING_MODE


def _gradient_problems(node: onnx.NodeProto, moving: list[int]) -> Iterator[str]:
    if not moving or node.op_type in STRUCTURAL:
        return
    handler = LOWERINGS.get(node.op_type) or RULES.get(node.op_type)
    if handler is None:
        yield "has no gradient rule"
        return
    for name, value in attributes_of(node).items():
        allowed = handler.attributes.get(name, ())
        if allowed is not None and value not in allowed:
            yield f"has no gradient rule for {name}={value!r}"
    handled = RULES[node.op_type].inputs if node.op_type in RULES else None
    if handled is not None and moving[-1] >= handled:
        yield f"has no gradient rule for its input {node.input[moving[-1]]!r}"


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*node.input, *(value.name for subgraph in subgraphs(node) for value in subgraph.output)]


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(list(all_nodes(graph))):
        if needed.intersection(node.output):
            needed.update(filter(None, _reads(node)))
            nodes.append(node)
    return nodes[::-1]


def _false_constants(graph: onnx.GraphProto) -> set[str]:
    """The names that switch a Dropout off. An absent input does too."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {
        node.output[0]: node.attribute[0].t for node in all_nodes(graph) if node.op_type == "Constant"
    }
    flags = {name: tensor for name, tensor in tensors.items() if tensor.data_type == onnx.TensorProto.BOOL}
    return {"", *(name for name, tensor in flags.items() if not onnx.numpy_helper.to_array(tensor).any())}
