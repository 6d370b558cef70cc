"""Puts a model that was exported in training mode into its form for inference, and marks what differs.

The saved model is then right as it stands, and the marks let it be trained again.
"""

import re
from collections import defaultdict

import numpy as np
import onnx
from onnx import helper, numpy_helper

from coordinator.compiler.model_file import attributes_of, mark, stored_tensors, tensor_content
from coordinator.compiler.torch_files import copy_initializer, source_line

_ONE_WINNER = re.compile(r"aten\.(max|min)\.dim\]")
_OWN_DIVISOR = re.compile(r"aten\.avg_pool\dd\.default\].*(True|False), -?\d+\)")
_TRACKS_STATISTICS = re.compile(r"aten\.instance_norm\.default\]\(args = \(([^,]+, ){3}%\w+, %\w+, True")


def mark_training_mode(graph: onnx.GraphProto) -> None:
    stored = dict(stored_tensors(graph))
    _flips_to_dropout(graph, stored)
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            _mark_batch_norm(node, graph)
        elif node.op_type == "Dropout" and len(node.input) == 3 and node.input[2] in stored:
            if tensor_content(stored[node.input[2]]).any():
                mark(node, training=True)
            del node.input[2]
        elif node.op_type == "Gather":
            _mark_embedding(node)
        elif node.op_type in ("Clip", "Max", "Min"):
            _mark_clamp(node)
        elif node.op_type in ("ReduceMax", "ReduceMin") and _ONE_WINNER.search(source_line(node)):
            mark(node, first_wins=True)
        elif node.op_type == "AveragePool" and _OWN_DIVISOR.search(source_line(node)):
            mark(node, divisor_override=True)
        elif node.op_type == "InstanceNormalization" and _TRACKS_STATISTICS.search(source_line(node)):
            mark(node, running_statistics=True)
    _separate_statistics(graph)


def in_training(node: onnx.NodeProto) -> bool:
    return bool(attributes_of(node).get("_training"))


def _mark_batch_norm(node: onnx.NodeProto, graph: onnx.GraphProto) -> None:
    """torch's newer exporter writes one that was in training mode as if it weren't, but records the call."""
    if len(node.output) == 1 and "batch_norm_legit_functional." not in source_line(node):
        return
    mark(node, training=True)
    for attribute in node.attribute:
        if attribute.name == "training_mode":
            attribute.i = 0
    for output in [output for output in graph.output if output.name in node.output[1:]]:
        graph.output.remove(output)
    del node.output[1:]


def _mark_embedding(node: onnx.NodeProto) -> None:
    """ONNX has no way to say `padding_idx` or `scale_grad_by_freq`, which change only the gradient."""
    call = r"aten\.embedding\.default\]\(args = \([^,]+, [^,]+, (-?\d+)(, True)?"
    if not (found := re.search(call, source_line(node))):
        return
    if found[2]:
        mark(node, scale_grad_by_freq=True)
    elif int(found[1]) >= 0:
        mark(node, padding_index=int(found[1]))


def _mark_clamp(node: onnx.NodeProto) -> None:
    """A clamp passes on the gradient of a value that lies on its bound. Its look-alikes don't."""
    if "aten.clamp" in source_line(node):
        mark(node, clamp=True)
    elif "aten.hardtanh" in source_line(node) and node.op_type == "Clip":
        mark(node, clamp=False)


def _flips_to_dropout(graph: onnx.GraphProto, stored: dict[str, onnx.TensorProto]) -> None:
    """Dropout2d and stochastic depth export as `Cast(Less(RandomUniformLike(x), chance))`.

    That equals a Dropout of a tensor full of `chance`, which in inference is the flips' mean.
    """
    makers = {name: node for node in graph.node for name in node.output}
    for cast in [node for node in graph.node if node.op_type in ("Cast", "CastLike")]:
        less = makers.get(cast.input[0])
        draw = makers.get(less.input[0]) if less and less.op_type == "Less" else None
        if not (less and draw and draw.op_type == "RandomUniformLike") or _has_bounds(draw):
            continue
        bound = makers.get(less.input[1])
        source = bound.input[0] if bound and bound.op_type == "CastLike" else less.input[1]
        if source not in stored or (chance := tensor_content(stored[source])).size != 1:
            continue
        position = list(graph.node).index(cast)
        for node in reversed(_dropout_of(float(chance.item()), draw.input[0], cast.output[0])):
            graph.node.insert(position, node)
        for node in [cast, less, *([bound] if bound and source != less.input[1] else []), draw]:
            if node is cast or not any(node.output[0] in other.input for other in graph.node):
                graph.node.remove(node)


def _has_bounds(draw: onnx.NodeProto) -> bool:
    attributes = attributes_of(draw)
    return bool(attributes.get("low", 0) != 0 or attributes.get("high", 1) != 1)


def _dropout_of(chance: float, like: str, output: str) -> list[onnx.NodeProto]:
    shape, full, ratio = (f"{output}.{role}" for role in ("shape", "chance", "ratio"))
    dropout = helper.make_node("Dropout", [full, ratio], [output])
    mark(dropout, training=True)
    return [
        helper.make_node("Shape", [like], [shape]),
        helper.make_node("ConstantOfShape", [shape], [full], value=_tensor([chance])),
        helper.make_node("Constant", [], [ratio], value=_tensor(1 - chance)),
        dropout,
    ]


def _tensor(content: float | list[float]) -> onnx.TensorProto:
    return numpy_helper.from_array(np.array(content, np.float32))


def _separate_statistics(graph: onnx.GraphProto) -> None:
    """Exporters store equal tensors once, and every new layer's statistics are equal."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    owners: dict[str, set[tuple[str, int]]] = defaultdict(set)
    for node in graph.node:
        for index, name in enumerate(node.input):
            owners[name].add((node.input[1] if node.op_type == "BatchNormalization" else "", index))
    for node in graph.node:
        if node.op_type != "BatchNormalization" or not in_training(node):
            continue
        for index, role in ((3, "running_mean"), (4, "running_var")):
            if node.input[index] in tensors and len(owners[node.input[index]]) > 1:
                name = f"{node.input[1].removesuffix('.weight')}.{role}"
                if name not in tensors:
                    tensors[name] = copy_initializer(graph, tensors[node.input[index]], name)
                node.input[index] = name
