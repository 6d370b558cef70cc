"""Writes values out as an ONNX model. The same graph always gives the same bytes."""

from collections.abc import Mapping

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


def emit(inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> bytes:
    graph = helper.make_graph([], "plan", [], [])
    graph.input.extend(helper.make_value_info(name, type_proto(value)) for name, value in inputs.items())
    graph.output.extend(helper.make_value_info(name, type_proto(value)) for name, value in outputs.items())
    names = {value: name for name, value in outputs.items() if value.node}
    names |= {value: name for name, value in inputs.items()} | {ABSENT: ""}
    constants: dict[bytes, str] = {}

    def name_of(value: Value) -> str:
        if value.constant is None:
            return names.setdefault(value, f"v{len(names)}")
        tensor = numpy_helper.from_array(value.constant)
        key = tensor.SerializeToString()
        if key not in constants:
            tensor.name = constants[key] = f"c{len(constants)}"
            graph.initializer.append(tensor)
        return constants[key]

    for node in nodes_in_order(outputs.values()):
        graph.node.append(node_proto(node, [*map(name_of, node.inputs)], [*map(name_of, node.outputs)]))
    for name, value in outputs.items():
        if name_of(value) != name:
            graph.node.append(helper.make_node("Identity", [name_of(value)], [name]))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    return bytes(model.SerializeToString())
