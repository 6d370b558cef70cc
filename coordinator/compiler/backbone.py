"""Splits off the front of a model that never changes, so that a device runs it once for each example.

It stays a graph of the file's own nodes, and so may hold any standard operator.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from coordinator.compiler.graph import Value
from coordinator.compiler.model_file import names_read, needed_nodes
from coordinator.compiler.modes import in_training
from coordinator.compiler.running import run_model
from coordinator.compiler.signature import Signature
from edge_agent.core.interface import Port, feed_for, filled_up, join_rows
from edge_agent.core.plan import Backbone

# A front is worth splitting off if it holds a layer, or what only the runtime can give a shape.
_WORTH_SPLITTING = frozenset(
    ["Conv", "ConvTranspose", "DFT", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN", "STFT"]
).union(
    ["ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"],
    ["Compress", "Loop", "NonMaxSuppression", "NonZero", "Scan", "SequenceMap", "Unique"],
)


@dataclass(frozen=True)
class Front:
    """What the trained part of a model reads: the values of `ports`, and only the shapes of `measured`."""

    signature: Signature
    ports: tuple[Port, ...]
    model: onnx.ModelProto | None = None
    measured: tuple[str, ...] = ()

    @property
    def quantizes_by_batch(self) -> bool:
        return self.model is not None and any(
            n.op_type == "DynamicQuantizeLinear" for n in self.model.graph.node
        )

    def outlines(self, rows: int) -> dict[str, Value]:
        if not self.measured:
            return {}
        arrays = self._run(self.measured, self.signature.made_up(rows, 0))
        return {name: Value(a.shape, a.dtype) for name, a in zip(self.measured, arrays, strict=True)}

    def features(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        """What a plan's graphs take for these examples."""
        if self.model is None:
            return x
        names, rows = [port.name for port in self.ports], self.signature.rows or max(len(x), 2)
        chunks = (filled_up(x[start : start + rows], rows) for start in range(0, len(x), rows))
        return np.concatenate([join_rows(self._run(names, c)) for c in chunks], dtype=np.float32)[: len(x)]

    def backbone(self, rows: int) -> Backbone | None:
        if self.model is None:
            return None
        graph = _extract(self.model, self.signature, [port.name for port in self.ports])
        width = sum(prod(port.example_shape) for port in self.ports)
        return Backbone(graph, self.signature.rows or max(rows, 2), width)

    def _run(self, names: Sequence[str], x: NDArray[np.float32]) -> list[NDArray[Any]]:
        assert self.model
        return run_model(_extract(self.model, self.signature, names), feed_for(self.signature.inputs, x))


def split_front(model: onnx.ModelProto, signature: Signature, changing: Collection[str]) -> Front:
    """With nothing worth splitting off, the front is the model's own inputs."""
    whole = Front(signature, signature.inputs)
    fixed, nodes = _fixed_front(model.graph, signature, changing)
    if not any(node.op_type in _WORTH_SPLITTING or _branches_on(node, fixed) for node in nodes):
        return whole
    rest = needed_nodes(model.graph, signature.outputs, given=fixed)
    reads = [(name, node.op_type) for node in rest for name in names_read(node) if name in fixed]
    read = list(dict.fromkeys(name for name, operator in reads if operator not in ("Shape", "Size")))
    measured = tuple(dict.fromkeys(name for name, _ in reads if name not in read))
    if not read or not fixed.isdisjoint(signature.outputs):
        return whole
    found = []
    for rows in [signature.rows] if signature.rows else [2, 3]:
        arrays = Front(signature, (), model)._run(read, signature.made_up(rows, rows))
        if not all(isinstance(array, np.ndarray) and array.shape[:1] == (rows,) for array in arrays):
            return whole
        found.append([Port(n, a.dtype.name, (None, *a.shape[1:])) for n, a in zip(read, arrays, strict=True)])
    return Front(signature, tuple(found[0]), model, measured) if found[0] == found[-1] else whole


def _fixed_front(
    graph: onnx.GraphProto, signature: Signature, changing: Collection[str]
) -> tuple[set[str], list[onnx.NodeProto]]:
    """The values that follow from an example alone, and the nodes that make them."""
    fixed, nodes = {port.name for port in signature.inputs}, []
    changing = {*changing, *([signature.targets.name] if signature.targets else [])}
    for node in needed_nodes(graph, signature.outputs):
        read = names_read(node)
        measuring = in_training(node) and node.op_type == "BatchNormalization"
        if not changing.isdisjoint(read) or (in_training(node) and not measuring):
            changing.update(filter(None, node.output))
        elif node.op_type not in ("Shape", "Size") and not fixed.isdisjoint(read):
            fixed.update(filter(None, node.output))
            nodes.append(node)
    return fixed, nodes


def _branches_on(node: onnx.NodeProto, values: Collection[str]) -> bool:
    return node.op_type == "If" and node.input[0] in values


def _extract(model: onnx.ModelProto, signature: Signature, outputs: Sequence[str]) -> bytes:
    nodes = needed_nodes(model.graph, outputs)
    read = {name for node in nodes for name in names_read(node)}
    inputs = {port.name for port in signature.inputs}
    copies = [helper.make_node("Identity", [name], [f"edgefed.feature.{name}"]) for name in outputs]
    graph = helper.make_graph(
        [*nodes, *copies],
        "backbone",
        [value for value in model.graph.input if value.name in inputs],
        [onnx.ValueInfoProto(name=copy.output[0]) for copy in copies],
        [tensor for tensor in model.graph.initializer if tensor.name in read],
    )
    for node in graph.node:
        node.ClearField("metadata_props")
    opsets = [entry for entry in model.opset_import if not entry.domain]
    backbone = helper.make_model(graph, opset_imports=opsets, ir_version=max(model.ir_version, 4))
    return bytes(backbone.SerializeToString())
