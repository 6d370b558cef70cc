"""Reads a model that is only to be run, and proves that a device can run it."""

from pathlib import Path

import numpy as np
import onnx

from coordinator.compiler.model_file import (
    all_nodes,
    data_inputs,
    first_line,
    inline_functions,
    read_model,
    stored_tensors,
    tensor_content,
)
from coordinator.compiler.running import with_cure
from edge_agent.core.errors import EdgefedError
from edge_agent.core.interface import Interface, Port
from edge_agent.core.scoring import Ending
from edge_agent.core.settings import require
from edge_agent.training.inference import InferenceModel

_LAYOUT_ONLY = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_ENDINGS: dict[str, Ending] = {"Sigmoid": "sigmoid", "Softmax": "softmax"}


def inspect_model(source: Path | bytes) -> tuple[bytes, Interface]:
    """Returns the model as self-contained bytes. It need not be trainable."""
    model = inline_functions(read_model(source))
    _require_finite(model.graph)
    interface, content = read_interface(model), bytes(model.SerializeToString())
    with with_cure("A device would refuse this model. "):
        InferenceModel(content, interface).try_out()
    return content, interface


def read_interface(model: onnx.ModelProto) -> Interface:
    graph = model.graph
    inputs, outputs = (tuple(map(read_port, values)) for values in (data_inputs(graph), graph.output))
    return Interface(inputs, outputs, _ending(graph) if outputs else "none")


def read_port(value: onnx.ValueInfoProto) -> Port:
    require(
        value.type.HasField("tensor_type"),
        f"The model's {value.name!r} is a sequence or a map. Export it with plain tensors only.",
    )
    kind = value.type.tensor_type
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    except KeyError as error:
        raise EdgefedError(f"The model's {value.name!r} has no known type ({first_line(error)}).") from error
    return Port(value.name, dtype, tuple(s.dim_value if s.dim_value > 0 else None for s in kind.shape.dim))


def _ending(graph: onnx.GraphProto) -> Ending:
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.get(graph.output[0].name)
    while node and node.op_type in _LAYOUT_ONLY:
        node = makers.get(node.input[0])
    return _ENDINGS.get(node.op_type, "none") if node else "none"


def _require_finite(graph: onnx.GraphProto) -> None:
    """Infinity is at home in a mask or a bound, so there it is let through."""
    limits = {
        name
        for node in all_nodes(graph.node)
        if node.op_type
        in ("Clip", "ConstantOfShape", "Equal", "Expand", "Max", "Min", "Pad", "Trilu", "Where")
        for name in node.input
    }
    for name, tensor in stored_tensors(graph):
        content = tensor_content(tensor)
        if content.dtype.kind != "f" or np.isfinite(content).all():
            continue
        is_mask = np.isin(content, (0, -np.inf)).all() or name in limits
        require(
            bool(is_mask) and not np.isnan(content).any(),
            f"The model's weight {name!r} holds NaN or infinity. Train or export it again.",
        )
