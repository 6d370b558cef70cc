"""The device's own protobuf walk, against graphs that the onnx package wrote."""

import pytest

from edge_agent.core.errors import SitOut
from edge_agent.training.standard_operators import STANDARD_OPERATORS
from edge_agent.training.vetting import vet_graph

onnx = pytest.importorskip("onnx")
helper = onnx.helper


def tensor(**fields):
    return onnx.TensorProto(name="t", data_type=1, dims=[1], float_data=[1], **fields)


def graph(*nodes, **stored):
    return helper.make_graph(nodes, "graph", [], [], **stored)


def holding(attribute):
    return graph(helper.make_node("Constant", [], ["y"], value=attribute))


def sparse(values, indices):
    return helper.make_sparse_tensor(values, indices, [1])


PLACES = {
    "initialiser": lambda t: graph(initializer=[t]),
    "sparse values": lambda t: graph(sparse_initializer=[sparse(t, tensor())]),
    "sparse indices": lambda t: graph(sparse_initializer=[sparse(tensor(), t)]),
    "attribute": holding,
    "attribute list": lambda t: holding([tensor(), t]),
    "sparse attribute": lambda t: holding(sparse(t, tensor())),
    "sparse attribute list": lambda t: holding([sparse(t, tensor())]),
    "subgraph": lambda t: holding(holding(t)),
    "subgraph list": lambda t: holding([graph(), graph(initializer=[t])]),
}


def vet(graph, **fields):
    vet_graph(helper.make_model(graph, **fields).SerializeToString())


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_an_outside_file_is_refused_wherever_a_tensor_can_be(place):
    vet(place(tensor(data_location=onnx.TensorProto.DEFAULT)))
    location = onnx.StringStringEntryProto(key="location", value="weights.bin")
    for outside in (tensor(data_location=onnx.TensorProto.EXTERNAL), tensor(external_data=[location])):
        with pytest.raises(SitOut, match="outside file"):
            vet(place(outside))


@pytest.mark.parametrize(
    ("operator", "domain"), [("Gelu", "com.microsoft"), ("SimplifiedLayerNormalization", "")]
)
def test_a_non_standard_operator_is_refused_in_a_subgraph_too(operator, domain):
    body = graph(helper.make_node(operator, ["x"], ["y"], domain=domain))
    for candidate in (body, holding(body)):
        with pytest.raises(SitOut, match="non-standard"):
            vet(candidate)


def test_a_custom_function_is_refused():
    with pytest.raises(SitOut, match="custom function"):
        vet(graph(), functions=[helper.make_function("", "Relu", [], [], [], [])])


def test_the_list_of_operators_is_the_standard():
    schemas = onnx.defs.get_all_schemas_with_history()
    assert {s.name for s in schemas if s.domain == "" and s.since_version <= 21} == STANDARD_OPERATORS
