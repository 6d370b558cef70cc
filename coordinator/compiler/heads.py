"""Puts a new dense layer on a pretrained model, for a task with other outputs."""

from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from coordinator.compiler.guessing import NEW_HEAD
from coordinator.compiler.inspection import read_port
from coordinator.compiler.model_file import MOVING, data_inputs, names_read, needed_nodes, read_model
from coordinator.compiler.modes import mark_training_mode
from coordinator.compiler.running import run_model
from coordinator.compiler.signature import read_signature
from coordinator.compiler.torch_files import forget_parameters, restore_parameters
from edge_agent.core.settings import require, suggest

Pooling = Literal["mean", "first"]

_MASK = "attention_mask"
_TRIAL_SIZE = 64
_ENDINGS = ("LogSoftmax", "Sigmoid", "Softmax", *MOVING)


def with_head(
    source: str | Path | bytes, outputs: int, *, after: str | None = None, pooling: Pooling = "mean"
) -> bytes:
    """The model up to the value named `after`, then a new layer `new_head` with this many outputs.

    By default it replaces a final dense layer, or else follows the first output. An image's features are
    averaged. A sequence's are too, where the input `attention_mask` allows, or its first position is taken.
    """
    require(1 <= outputs <= 1_000_000, f"A head has from 1 to 1,000,000 outputs, not {outputs}.")
    require(pooling in ("mean", "first"), f"There is no pooling {pooling!r}. Choose from: mean, first.")
    model = read_model(source)
    graph = model.graph
    require(len(graph.output) > 0, "The model has no output. Export it with one.")
    restore_parameters(model)
    mark_training_mode(graph)
    values = [name for node in graph.node for name in node.output]
    if after is not None and after not in values:
        require(False, f"The model has no value named {after!r}. {suggest(after, values):.400}")
    features = after or _before_last_layer(graph)
    _cut_at(graph, features)
    shape = _shape_of_output(model)
    require(
        len(shape) >= 2, f"The model's {features!r} has no features for each example. Choose another value."
    )
    _append_head(graph, features, shape, outputs, pooling)
    return bytes(model.SerializeToString())


def _before_last_layer(graph: onnx.GraphProto) -> str:
    makers = {name: node for node in graph.node for name in node.output}
    stored, output = {tensor.name for tensor in graph.initializer}, graph.output[0]
    node = makers.get(output.name)
    while node and (node.op_type in _ENDINGS or (node.op_type == "Add" and stored.intersection(node.input))):
        node = makers.get(next(name for name in [*node.input, ""] if name not in stored))
    return str(node.input[0] if node and node.op_type in ("Gemm", "MatMul") else output.name)


def _cut_at(graph: onnx.GraphProto, name: str) -> None:
    nodes = needed_nodes(graph, [name])
    used = {each for node in nodes for each in [*names_read(node), *node.output]}
    dropped = {tensor.name for tensor in graph.initializer} - used
    for entries in (graph.initializer, graph.input, graph.value_info):
        for index in reversed(range(len(entries))):
            if entries[index].name not in used and (
                entries is not graph.input or entries[index].name in dropped
            ):
                del entries[index]
    forget_parameters(graph, dropped)
    kept = {node.output[0] for node in nodes}
    for index in reversed(range(len(graph.node))):
        if graph.node[index].output[0] not in kept:
            del graph.node[index]
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def _shape_of_output(model: onnx.ModelProto) -> tuple[int, ...]:
    trial = [(_TRIAL_SIZE,) * (len(read_port(value).shape) - 1) for value in data_inputs(model.graph)]
    signature = read_signature(model.graph, trial, own_loss=False)
    feed = signature.feed(signature.made_up(signature.rows or 2, 0))
    return run_model(model.SerializeToString(), feed)[0].shape


def _append_head(
    graph: onnx.GraphProto, x: str, shape: tuple[int, ...], outputs: int, pooling: Pooling
) -> None:
    """In operators that mean the same at every opset."""
    taken = {name for node in graph.node for name in [*node.input, *node.output]}
    require(
        f"{NEW_HEAD}.weight" not in taken,
        "The model has a new head already. Leave `after` out to replace it.",
    )

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{NEW_HEAD}.{len(graph.node)}"
        graph.node.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def literal(content: object) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(content)))

    inputs = {value.name: read_port(value) for value in data_inputs(graph)}
    if len(shape) == 3 and pooling == "first":
        x = add("Gather", x, literal(0), axis=1)
    elif len(shape) == 3 and _MASK in inputs:
        mask = add("Reshape", add("Cast", _MASK, to=TensorProto.FLOAT), literal([0, 1, -1]))
        count = add("MatMul", mask, add("Transpose", mask, perm=[0, 2, 1]))
        x = add("Div", add("MatMul", mask, x), add("Max", count, literal(np.float32(1))))
    elif len(shape) > 2:
        x = add("GlobalAveragePool", add("Transpose", x, perm=[0, 2, 1]) if len(shape) == 3 else x)
    width = shape[2 if len(shape) == 3 else 1]
    weight = np.random.default_rng(0).uniform(-1, 1, (outputs, width)) / np.sqrt(width)
    for name, content in (("weight", weight), ("bias", np.zeros(outputs))):
        graph.initializer.append(numpy_helper.from_array(content.astype(np.float32), f"{NEW_HEAD}.{name}"))
    scores = f"{NEW_HEAD}.scores"
    graph.node.append(
        helper.make_node(
            "Gemm", [add("Flatten", x), f"{NEW_HEAD}.weight", f"{NEW_HEAD}.bias"], [scores], transB=1
        )
    )
    rows = next(iter(inputs.values())).shape[0] or "batch"
    graph.output[0].CopyFrom(helper.make_tensor_value_info(scores, TensorProto.FLOAT, [rows, outputs]))
