"""The node test cases that ship with onnx: each is refused, or gives its outputs and true gradients."""

import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as cases

from coordinator.compiler.forms import FORMS, lower
from coordinator.compiler.gradients import RULES, backpropagate
from coordinator.compiler.graph import ShapeError, Value, constant, zeros
from coordinator.compiler.lowering import LOWERINGS
from coordinator.compiler.model_file import at_plan_opset
from coordinator.compiler.reader import read_graph
from coordinator.compiler.running import evaluate
from coordinator.compiler.support import require_supported
from edge_agent.core.errors import EdgefedError
from edge_agent.training.runtime import Session

OPERATORS = sorted({*RULES, *LOWERINGS, *FORMS} - {"Cast", "CastLike", "Dropout"})
# The later inputs of these are settings, which no model trains.
TRAINED_INPUTS = {"BatchNormalization": 3, "Clip": 1, "Pad": 1, "Resize": 1, "Trilu": 1}


@pytest.fixture(scope="module")
def by_operator():
    """Importing a module of cases builds them, so only those of our operators are imported."""
    wanted = {name.lower() for name in OPERATORS} | {"batchnorm", "instancenorm", "softmaxcrossentropy"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{cases.__name__}.{module.name}")
    found = {}
    for case in cases._NodeTestCases:
        (inputs, outputs), nodes = case.data_sets[0], case.model.graph.node
        plain = all(isinstance(array, np.ndarray | np.generic) for array in [*inputs, *outputs])
        if len(nodes) > 1 or "expanded" in case.name or not plain:
            continue
        if all(0 < array.size < 20_000 for array in [inputs[0], outputs[0]]):
            found.setdefault(nodes[0].op_type, []).append(case)
    return found


@pytest.mark.parametrize("operator", OPERATORS)
def test_standard_cases(by_operator, operator):
    assert sum([is_trained_rightly(case) for case in by_operator[operator]]) > 0


def is_trained_rightly(case):
    """In float32, whatever type the case has."""
    (inputs, (expected, *_)), node = case.data_sets[0], case.model.graph.node[0]
    given = {
        value.name: np.asarray(array) for value, array in zip(case.model.graph.input, inputs, strict=True)
    }
    kind = expected.dtype
    if kind not in (np.float32, np.float64) and (kind.kind != "i" or node.op_type != "Trilu"):
        return False
    trained = [name for name in list(given)[: TRAINED_INPUTS.get(node.op_type)] if given[name].dtype == kind]
    arrays = {name: given.pop(name).astype(np.float32) for name in trained}
    weights = {name: Value(array.shape) for name, array in arrays.items()}
    model, random = as_model(case, arrays, given), np.random.default_rng(0)
    seed = np.asarray(random.normal(size=expected.shape), np.float32)
    try:
        original = Session(model.SerializeToString(), trusted=True)
        graph = at_plan_opset(model).graph
        require_supported(graph, [graph.output[0].name], weights)
        (output,) = read_graph(graph, weights)
        output = lower(output, list(weights.values()), 1, training=False).output
        gradients = backpropagate(output, constant(seed), list(weights.values()))
    except (EdgefedError, ShapeError):
        return False
    (found,) = evaluate([output], {value: arrays[name] for name, value in weights.items()})
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4, err_msg=case.name)

    step = 5e-5 if node.op_type == "MaxPool" else 1e-3
    # Anywhere but at the case's own point, which is often a tie or a kink.
    point = {name: spread(array.shape, random) for name, array in arrays.items()}
    wanted = [gradients.get(value) or zeros(value.shape) for value in weights.values()]
    found = evaluate(wanted, {value: point[name] for name, value in weights.items()})
    for name, gradient in zip(weights, found, strict=True):
        directions = random.normal(size=(5, *gradient.shape))
        misses = [miss(original, point, name, gradient, seed, way, step) for way in directions]
        assert np.median(misses) < 0.02, f"{case.name}: {name}"
    return True


def as_model(case, arrays, constants):
    """At an opset that the runtime knows."""
    graph = helper.make_graph(
        case.model.graph.node,
        "case",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, a.shape) for name, a in arrays.items()],
        [onnx.ValueInfoProto(name=case.model.graph.output[0].name)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opset = helper.make_opsetid("", min(case.model.opset_import[0].version, 22))
    return helper.make_model(graph, opset_imports=[opset], ir_version=10)


def spread(shape, random):
    size = int(np.prod(shape))
    return np.asarray(
        0.1 + 0.8 * (random.permutation(size) + random.random()).reshape(shape) / size, np.float32
    )


def miss(original, point, name, gradient, seed, direction, step):
    """How far the gradient is from a finite difference in one direction, which may happen to cross a kink."""
    ahead, behind = (
        original.run(point | {name: np.asarray(point[name] + step * way, np.float32)})[0]
        for way in (direction, -direction)
    )
    difference = np.sum((ahead - behind) * seed) / (2 * step) - np.sum(gradient * direction)
    return abs(difference) / (np.linalg.norm(gradient) + 0.05)
