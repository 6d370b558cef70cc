"""Reads an ONNX graph into values, working out every shape and everything that is constant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from coordinator.compiler.graph import (
    ABSENT,
    LARGE_CONSTANT,
    Node,
    ShapeError,
    Value,
    constant,
    integers,
    make_node,
)
from coordinator.compiler.lowering import LOWERINGS
from coordinator.compiler.model_file import (
    attributes_of,
    first_line,
    names_read,
    needed_nodes,
    node_label,
    tensor_content,
)
from coordinator.compiler.shapes import OPSET, node_proto
from edge_agent.core.errors import EdgefedError

# Resolved while reading, into the nodes that they stand for.
STRUCTURAL = ("If", "SequenceAt", "SplitToSequence")


def read_graph(
    graph: onnx.GraphProto, given: Mapping[str, Value], outputs: Sequence[str] | None = None
) -> list[Value]:
    """Returns the named values, or the graph's outputs. Initialisers that aren't `given` become constants."""
    outputs = outputs or [output.name for output in graph.output]
    nodes = needed_nodes(graph, outputs, given)
    read = {*outputs, *(name for node in nodes for name in names_read(node))}.difference(given)
    values = {"": ABSENT, **given} | {
        t.name: constant(tensor_content(t)) for t in graph.initializer if t.name in read
    }
    for proto in nodes:
        try:
            values.update((n, v) for n, v in zip(proto.output, _read_node(proto, values), strict=False) if n)
        except (ShapeError, KeyError, onnx.defs.SchemaError) as error:
            raise EdgefedError(
                f"The model can't be trained at {node_label(proto)}: {first_line(error)}. "
                "Export it again, with every size but the batch's fixed."
            ) from error
    return [values[name] for name in outputs]


def _read_node(proto: onnx.NodeProto, values: Mapping[str, Value]) -> list[Value]:
    operator, attributes = proto.op_type, attributes_of(proto)
    inputs = [values[name] for name in proto.input]
    if operator == "If":
        return read_graph(attributes["then_branch" if inputs[0].integers()[0] else "else_branch"], values)
    if operator == "Shape":
        return [constant(inputs[0].shape[attributes.get("start") : attributes.get("end")], np.int64)]
    if operator == "Size":
        return [constant(inputs[0].size, np.int64)]
    if operator == "SplitToSequence":
        return [_split_to_sequence(inputs, attributes)]
    if operator == "SequenceAt" and (split := inputs[0].made_by("Split")):
        return [split.outputs[inputs[1].integers()[0]]]
    if operator == "CastLike":
        operator, attributes = "Cast", {"to": onnx.helper.np_dtype_to_tensor_dtype(inputs.pop().dtype)}
    if attributes.get("_training"):
        attributes["_training"] = proto.output[0]  # So that two alike stay two.
    elif all(value is ABSENT or value.constant is not None for value in inputs) and not _stays(
        operator, inputs
    ):
        return _evaluate(Node(operator, tuple(inputs), attributes), len(proto.output))
    node = make_node(operator, inputs, attributes, len(proto.output))
    return LOWERINGS[operator](node) if operator in LOWERINGS else node.outputs


def _stays(operator: str, inputs: list[Value]) -> bool:
    """Working these out now would put a second or a wider copy of a frozen weight in the plan."""
    return (
        operator in ("DequantizeLinear", "Transpose")
        and inputs[0].rank >= 2
        and inputs[0].size > LARGE_CONSTANT
    )


def _split_to_sequence(inputs: list[Value], attributes: Mapping[str, Any]) -> Value:
    """How torch.split and chunk export. The first piece stands for the sequence, and leads to the rest."""
    if len(inputs) < 2 or inputs[1] is ABSENT:
        raise ShapeError("it gives no sizes")
    axis, sizes = attributes.get("axis", 0), inputs[1].integers()
    if inputs[1].rank == 0:
        length = inputs[0].shape[axis]
        sizes = [min(sizes[0], length - start) for start in range(0, length, sizes[0])]
    return make_node("Split", [inputs[0], integers(sizes)], {"axis": axis}, len(sizes)).output


def _evaluate(node: Node, outputs: int) -> list[Value]:
    if node.operator == "Constant" and "value" in node.attributes:
        return [constant(tensor_content(node.get("value")))]
    if node.operator == "Constant" and "value_ints" in node.attributes:
        return [integers(node.get("value_ints"))]
    names = ["" if value is ABSENT else f"input_{index}" for index, value in enumerate(node.inputs)]
    feed = {name: value.constant for name, value in zip(names, node.inputs, strict=True) if name}
    results = [f"output_{index}" for index in range(outputs)]
    function = onnx.helper.make_function(
        "",
        "constant",
        list(feed),
        results,
        [node_proto(node.operator, node.attributes, names, results)],
        [onnx.helper.make_opsetid("", OPSET)],
    )
    try:
        return [constant(result) for result in ReferenceEvaluator(function).run(None, feed, attributes={})]
    except Exception as error:  # The reference operators raise whatever numpy does.
        raise ShapeError(first_line(error)) from error
