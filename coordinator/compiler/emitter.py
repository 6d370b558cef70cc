"""Writes values out as an ONNX model. The same graph always gives the same bytes."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from coordinator.compiler.graph import ABSENT, Node, Value, nodes_in_order
from coordinator.compiler.shapes import OPSET, node_proto, type_proto
from edge_agent.core.plan import Tensor, name_in, numbered

_IR_VERSION = 10
_LARGEST_INLINE_BYTES = 4096


def model_of(graph: onnx.GraphProto) -> bytes:
    opsets = [helper.make_opsetid("", OPSET)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString())


class Emitter:
    """Large constants become inputs, so that a plan's graphs share one copy and the runtime makes none."""

    def __init__(self) -> None:
        self._shared: dict[Tensor, int] = {}

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return tuple(self._shared)

    @property
    def feed(self) -> dict[str, NDArray[Any]]:
        return numbered("constant", (tensor.array() for tensor in self._shared))

    def emit(self, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> bytes:
        """Only the inputs that the outputs need are declared."""
        graph = _Writer(inputs, self._share).write(outputs)
        return model_of(graph)

    def _share(self, array: NDArray[Any]) -> str:
        index = self._shared.setdefault(Tensor.of(array), len(self._shared))
        return name_in("constant", index)


class _Writer:
    """Writes one model. Inputs and constants go in its main graph, where a Scan's body can read them too."""

    def __init__(self, inputs: Mapping[str, Value], share: Callable[[NDArray[Any]], str]) -> None:
        self._offered, self._share = {value: name for name, value in inputs.items()}, share
        self._main = helper.make_graph([], "plan", [], [])
        self._declared: set[str] = set()
        self._inline: dict[bytes, str] = {}
        self._fresh = (f"v{number}" for number in count())

    def write(self, outputs: Mapping[str, Value]) -> onnx.GraphProto:
        self._fill(self._main, {}, outputs)
        return self._main

    def _fill(self, graph: onnx.GraphProto, given: Mapping[Value, str], outputs: Mapping[str, Value]) -> None:
        names = {value: name for name, value in outputs.items() if value.node} | {ABSENT: "", **given}

        def name_of(value: Value) -> str:
            if value not in names:
                names[value] = next(self._fresh) if value.node else self._introduce(value)
            return names[value]

        for node in nodes_in_order(outputs.values(), given):
            graph.node.append(self._node(node, [*map(name_of, node.inputs)], [*map(name_of, node.outputs)]))
        for name, value in outputs.items():
            graph.output.append(_port(name, value))
            if name_of(value) != name:
                graph.node.append(helper.make_node("Identity", [name_of(value)], [name]))

    def _node(self, node: Node, inputs: list[str], outputs: list[str]) -> onnx.NodeProto:
        if not (body := node.get("_body")):
            return node_proto(node.operator, node.attributes, inputs, outputs)
        own = {value: next(self._fresh) for value in body.inputs}
        graph = helper.make_graph([], "step", [_port(own[v], v) for v in own], [])
        captured = dict(zip(body.captured, inputs[len(own) :], strict=True))
        self._fill(graph, own | captured, {next(self._fresh): value for value in body.outputs})
        proto = node_proto(node.operator, node.attributes, inputs[: len(own)], outputs)
        proto.attribute.append(helper.make_attribute("body", graph))
        return proto

    def _introduce(self, value: Value) -> str:
        if value.constant is None or _is_large(value.constant):
            name = self._offered[value] if value.constant is None else self._share(value.constant)
            if name not in self._declared:
                self._declared.add(name)
                self._main.input.append(_port(name, value))
            return name
        tensor = numpy_helper.from_array(value.constant)
        if (key := tensor.SerializeToString()) not in self._inline:
            tensor.name = self._inline[key] = f"c{len(self._inline)}"
            self._main.initializer.append(tensor)
        return self._inline[key]


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_value_info(name, type_proto(value.shape, value.dtype))


def _is_large(array: NDArray[Any]) -> bool:
    return array.nbytes > _LARGEST_INLINE_BYTES and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
