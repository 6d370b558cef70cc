"""Lists everything in a model that can't be trained, all at once, before any shape is known."""

from collections.abc import Collection, Iterator, Sequence

import onnx

from coordinator.compiler.forms import FORMS
from coordinator.compiler.gradients import RULES
from coordinator.compiler.gradients.rule import unhandled
from coordinator.compiler.lowering import LOWERINGS
from coordinator.compiler.model_file import (
    STANDARD_DOMAINS,
    all_nodes,
    attributes_of,
    names_read,
    needed_nodes,
    node_label,
)
from coordinator.compiler.modes import in_training
from coordinator.compiler.reader import STRUCTURAL
from edge_agent.core.errors import EdgefedError
from edge_agent.training.standard_operators import STANDARD_OPERATORS

# Their outputs are sizes, positions or truth values, through which no gradient flows.
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}
_DISCRETE = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size", *_COMPARISONS}
_WHOLE_TYPES = {
    number for name, number in onnx.TensorProto.DataType.items() if "INT" in name or name == "BOOL"
}
_RANDOM = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)
_MOST_NAMES = 6


def require_supported(graph: onnx.GraphProto, outputs: Sequence[str], weights: Collection[str]) -> None:
    """A gradient rule is needed only between a weight and the output."""
    sources = {name: frozenset([name]) for name in weights}
    stored = {tensor.name for tensor in graph.initializer}
    problems, behind = [], set[str]()
    for node in all_nodes(needed_nodes(graph, outputs)):
        read = [] if _is_discrete(node) else _values_read(node)
        moving = [index for index, name in enumerate(read) if name in sources]
        reaching = frozenset[str]().union(*(sources[read[index]] for index in moving))
        if reaching:
            sources.update(dict.fromkeys(filter(None, node.output), reaching))
        found = [*_running_problems(node, stored)]
        if not found and (found := [*_gradient_problems(node, moving)]):
            behind |= reaching
        problems += [f"  {node_label(node)} {problem}." for problem in found]
    if problems:
        raise EdgefedError("\n".join(["The model can't be trained:", *problems, _cure(behind, weights)]))


def _cure(behind: Collection[str], weights: Collection[str]) -> str:
    """`behind` are the weights whose gradients would have to pass through a node with no rule."""
    replace = "Replace these layers with ones that docs/models.md lists"
    if not behind:
        return f"{replace}."
    if not (free := [name for name in weights if name not in behind]):
        return f'{replace}, or add a new head with `edgefed head` and set freeze = ["*", "!new_head"].'
    frozen = [name for name in weights if name in behind]
    patterns = frozen if len(frozen) <= len(free) else ["*", *(f"!{name}" for name in free)]
    listed = ", ".join(
        [f'"{name}"' for name in patterns[:_MOST_NAMES]] + ["..."] * (len(patterns) > _MOST_NAMES)
    )
    return f"{replace}, or freeze the weights before them: freeze = [{listed}]."


def _running_problems(node: onnx.NodeProto, stored: Collection[str]) -> Iterator[str]:
    if node.domain not in STANDARD_DOMAINS:
        yield "is not a standard ONNX operator"
    elif node.op_type not in STANDARD_OPERATORS:
        yield "is newer than devices can run. Export at opset 21 or lower"
    elif node.op_type in _RANDOM:
        yield "draws random numbers, other than for dropout"
    elif attributes_of(node).get("_divisor_override"):
        yield "lost its divisor_override in the export. Multiply the plain average instead"
    elif attributes_of(node).get("_running_statistics"):
        yield (
            "lost its running statistics in the export, so the saved model would differ from torch's. "
            "Set track_running_stats=False, or call .eval() on that layer"
        )
    elif node.op_type == "Dropout" and any(node.input[2:]):
        yield "has its mode decided as the model runs. Export it in one mode"
    elif (
        node.op_type == "BatchNormalization" and in_training(node) and not set(node.input[3:]) <= set(stored)
    ):
        yield "is in training mode, but its statistics aren't stored tensors. Call .eval() on that layer"


def _gradient_problems(node: onnx.NodeProto, moving: list[int]) -> Iterator[str]:
    if not moving or node.op_type in STRUCTURAL:
        return
    handler = LOWERINGS.get(node.op_type) or FORMS.get(node.op_type) or RULES.get(node.op_type)
    if handler is None:
        yield "has no gradient rule"
        return
    for name, value in unhandled(attributes_of(node), handler.attributes).items():
        yield f"has no gradient rule for {name}={value!r}"
    if attributes_of(node).get("_scale_grad_by_freq"):
        yield "has no gradient rule for scale_grad_by_freq=True"
    handled = RULES[node.op_type].inputs if node.op_type in RULES else None
    if handled is not None and moving[-1] >= handled:
        yield f"has no gradient rule for its input {node.input[moving[-1]]!r}"


def _is_discrete(node: onnx.NodeProto) -> bool:
    return node.op_type in _DISCRETE or (node.op_type == "Cast" and attributes_of(node)["to"] in _WHOLE_TYPES)


def _values_read(node: onnx.NodeProto) -> list[str]:
    """CastLike reads only the type of its second input."""
    return names_read(node)[: 1 if node.op_type == "CastLike" else None]
