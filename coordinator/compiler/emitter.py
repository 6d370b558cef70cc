"""Writes values out as an ONNX model. The same graph always gives the same bytes."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from onnx import helper, numpy_helper

from coordinator.compiler.graph import (
    ABSENT,
    IR_VERSION,
    OPSET,
    Value,
    node_proto,
    nodes_in_order,
    type_proto,
)
from edge_agent.core.plan import Tensor, numbered

_LARGEST_INLINE_BYTES = 4096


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
        graph = helper.make_graph([], "plan", [], [])
        graph.output.extend(helper.make_value_info(name, type_proto(v)) for name, v in outputs.items())
        offered = {value: name for name, value in inputs.items()}
        names = {value: name for name, value in outputs.items() if value.node} | {ABSENT: ""}
        declared: set[str] = set()
        inline: dict[bytes, str] = {}

        def name_of(value: Value) -> str:
            if value not in names:
                names[value] = f"v{len(names)}" if value.node else introduce(value)
            return names[value]

        def introduce(value: Value) -> str:
            if value.constant is None or _is_large(value.constant):
                name = offered[value] if value.constant is None else self._share(value.constant)
                if name not in declared:
                    declared.add(name)
                    graph.input.append(helper.make_value_info(name, type_proto(value)))
                return name
            tensor = numpy_helper.from_array(value.constant)
            if (key := tensor.SerializeToString()) not in inline:
                tensor.name = inline[key] = f"c{len(inline)}"
                graph.initializer.append(tensor)
            return inline[key]

        for node in nodes_in_order(outputs.values()):
            graph.node.append(node_proto(node, [*map(name_of, node.inputs)], [*map(name_of, node.outputs)]))
        for name, value in outputs.items():
            if name_of(value) != name:
                graph.node.append(helper.make_node("Identity", [name_of(value)], [name]))
        opsets = [helper.make_opsetid("", OPSET)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()
        )

    def _share(self, array: NDArray[Any]) -> str:
        self._shared.setdefault(tensor := Tensor.of(array), len(self._shared))
        return list(numbered("constant", self._shared))[self._shared[tensor]]


def _is_large(array: NDArray[Any]) -> bool:
    return array.nbytes > _LARGEST_INLINE_BYTES and array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1
