"""Repairs torch's masked attention, for a position that may attend to nothing, as padding on the left does.

torch gives it zeros. As exported, it gets NaN, or attends to everything, the future included.
"""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from coordinator.compiler.torch_files import source_line

_MASKED_CALL = re.compile(r"aten\.scaled_dot_product_attention\.default\]\(args = \((%\w+, ){3}%")
_LOWEST = float(np.finfo(np.float32).min)


def repair_masked_attention(graph: onnx.GraphProto) -> None:
    """A repaired Softmax no longer records its call, and so is repaired only once."""
    makers = {name: node for node in graph.node for name in node.output}
    for softmax in [node for node in graph.node if node.op_type == "Softmax"]:
        total = makers.get(softmax.input[0])
        if total and total.op_type == "Add" and _MASKED_CALL.search(call := source_line(softmax)):
            # The exporter turns a mask of booleans into the lowest float. In any other, that isn't -inf.
            mask = makers.get(total.input[1])
            from_booleans = mask and mask.op_type == "Where" and source_line(mask) == call
            _zero_masked(graph, total, softmax, _LOWEST if from_booleans else -np.inf)


def _zero_masked(graph: onnx.GraphProto, total: onnx.NodeProto, softmax: onnx.NodeProto, shut: float) -> None:
    mask, result = total.input[1], softmax.output[0]
    lowest, limit, finite, allowed, gate, shares = (
        f"{result}.{role}" for role in ("lowest", "limit", "finite", "allowed", "gate", "shares")
    )
    total.input[1], softmax.output[0] = finite, shares
    softmax.ClearField("metadata_props")
    before = [
        *_constant_like(lowest, _LOWEST, mask),
        *_constant_like(limit, shut, mask),
        helper.make_node("Max", [mask, lowest], [finite]),
        helper.make_node("Greater", [mask, limit], [allowed]),
        helper.make_node("CastLike", [allowed, mask], [gate]),
    ]
    graph.node.insert(list(graph.node).index(softmax) + 1, helper.make_node("Mul", [shares, gate], [result]))
    position = list(graph.node).index(total)
    for node in reversed(before):
        graph.node.insert(position, node)


def _constant_like(name: str, number: float, like: str) -> list[onnx.NodeProto]:
    value = numpy_helper.from_array(np.array(number, np.float32))
    return [
        helper.make_node("Constant", [], [f"{name}.float"], value=value),
        helper.make_node("CastLike", [f"{name}.float", like], [name]),
    ]
