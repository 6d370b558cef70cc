"""Tells a model's weights from its constants. ONNX itself doesn't say."""

import re
from dataclasses import dataclass

import numpy as np
import onnx

from coordinator.compiler import torch_files
from coordinator.compiler.model_file import MOVING, all_nodes, data_inputs, tensor_content
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import Weights

NEW_HEAD = "new_head"

# The inputs at which an operator takes a layer's weights.
_WEIGHT_INPUTS = {
    "BatchNormalization": (1, 2),
    "Conv": (1, 2),
    "ConvTranspose": (1, 2),
    "Gather": (0,),
    "Gemm": (0, 1, 2),
    "GRU": (1, 2, 3),
    "GroupNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "LayerNormalization": (1, 2),
    "LSTM": (1, 2, 3),
    "MatMul": (0, 1),
    "PRelu": (1,),
    "RMSNormalization": (1,),
    "RNN": (1, 2, 3),
}
_LAYER_WEIGHT = re.compile(r"(\w+_proj_)?(weight|bias)(_[ih]h(_l\d+)?(_reverse)?)?")
_ARITHMETIC = ("Add", "Concat", "Div", "Mul", "Sub", "Sum")
# Their later inputs are statistics and settings, from this one on.
_SETTINGS_FROM = {
    "BatchNormalization": 3,
    **dict.fromkeys(["Clip", "Dropout", "Pad", "Pow", "QuantizeLinear", "Resize"], 1),
    **dict.fromkeys(["DequantizeLinear", "QLinearConv", "QLinearMatMul"], 0),
}


@dataclass(frozen=True)
class _Use:
    node: onnx.NodeProto
    index: int
    after_a_layer: bool


def guess_weights(model: onnx.ModelProto) -> tuple[Weights, dict[str, str]]:
    """Returns the weights in the file's order, and a note for each tensor that is in doubt."""
    uses = _uses(model.graph)
    tensors = [t for t in model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT and all(t.dims)]
    declared = torch_files.declared_parameters(model)
    weights, notes = {}, {}
    for tensor in tensors:
        name, content = tensor.name, tensor_content(tensor)
        if declared is not None:
            trained, sure = name in declared or name.startswith(f"{NEW_HEAD}."), True
        else:
            trained, sure = _guess(tensor, uses.get(name, []), from_torch=model.producer_name == "pytorch")
        if not sure:
            notes[name] = (
                f"The file doesn't say whether {name!r} is a weight or a constant, and it is "
                f"{'trained' if trained else 'kept fixed'}. {torch_files.EXACT_EXPORT}"
            )
        if trained and not np.isfinite(content).all():
            raise EdgefedError(f"The model's weight {name!r} holds NaN or infinity. Initialise it again.")
        if trained:
            weights[name] = content.copy()
    return weights, notes


def _guess(tensor: onnx.TensorProto, uses: list[_Use], *, from_torch: bool) -> tuple[bool, bool]:
    """Whether it is trained, and whether that is certain."""
    uses = [use for use in uses if use.index < _SETTINGS_FROM.get(use.node.op_type, use.index + 1)]
    if not uses:
        return False, True
    if _LAYER_WEIGHT.fullmatch(tensor.name.rpartition(".")[2]):
        return True, True
    if np.isinf(tensor_content(tensor)).any() and all(use.node.op_type in ("Add", "Where") for use in uses):
        return False, True  # A mask.
    if any(use.index in _WEIGHT_INPUTS.get(use.node.op_type, ()) for use in uses):
        return True, True
    operators = {use.node.op_type for use in uses}
    if from_torch and not torch_files.is_anonymous(tensor.name):
        # A parameter or a buffer. Buffers mostly standardise the input.
        return any(use.after_a_layer for use in uses) or not operators & {"Sub", "Div"}, False
    if from_torch or not tensor.dims:
        return False, not from_torch
    trained = any(use.after_a_layer and use.node.op_type in _ARITHMETIC for use in uses)
    return trained, trained and operators == {"Add"}


def _uses(graph: onnx.GraphProto) -> dict[str, list[_Use]]:
    """Where each stored tensor is put to work, looking through mere changes of layout."""
    origins = {tensor.name: tensor.name for tensor in graph.initializer}
    from_data, after_a_layer = {value.name for value in data_inputs(graph)}, set[str]()
    uses: dict[str, list[_Use]] = {}
    for node in all_nodes(graph.node):
        if node.op_type in MOVING and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
            continue
        late = not after_a_layer.isdisjoint(node.input)
        for index, name in enumerate(node.input):
            if name in origins:
                uses.setdefault(origins[name], []).append(_Use(node, index, late))
        if not from_data.isdisjoint(node.input):
            from_data.update(node.output)
            if late or (node.op_type in _WEIGHT_INPUTS and not origins.keys().isdisjoint(node.input)):
                after_a_layer.update(node.output)
    return uses
