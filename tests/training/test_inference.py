import json
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest

from coordinator.compiler import compile_model, inspect_model
from edge_agent import Trainer
from edge_agent.core import records
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.interface import Interface, Port
from edge_agent.training.inference import InferenceModel

RANDOM = np.random.default_rng(0)
X, WEIGHT = RANDOM.normal(size=(41, 4)), RANDOM.normal(size=(4, 3)).astype(np.float32)
LABELS = {"cross_entropy": np.arange(41) % 3, "binary_cross_entropy": X[:, :3] > 0, "mse": X[:, :3]}


def model_bytes(ending="Identity", rows="n", weight=WEIGHT):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        model (float[{rows}, 4] x) => (float[{rows}, 3] y) {{ z = MatMul(x, w) y = {ending}(z) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model.SerializeToString()


@pytest.mark.parametrize("rows", ["n", 1, 7])
@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        ("Identity", "cross_entropy"),
        ("Softmax", "cross_entropy"),
        ("LogSoftmax", "cross_entropy"),
        ("Sigmoid", "binary_cross_entropy"),
        ("Sigmoid", "mse"),
    ],
)
def test_a_saved_model_scores_as_its_plan_does(ending, loss, rows):
    source = model_bytes(ending, rows)
    compiled = compile_model(source, loss=loss, batch_size=4)
    trainer, model = Trainer(compiled.plan), InferenceModel(*inspect_model(source))
    trainer.set_weights(compiled.weights)
    found, expected = model.evaluate(X, LABELS[loss], loss=loss), trainer.evaluate(X, LABELS[loss])
    assert found == replace(expected, loss=pytest.approx(expected.loss, rel=1e-5))
    np.testing.assert_allclose(model.predict(X), trainer.predict(X), atol=1e-5)


def test_an_interface_survives_records_and_json():
    interface = inspect_model(model_bytes("Softmax"))[1]
    assert interface.ending != "none"
    assert records.unpack(records.pack(interface), Interface) == interface
    assert records.converter.structure(json.loads(json.dumps(asdict(interface))), Interface) == interface


def test_differences_are_put_in_words():
    interface = inspect_model(model_bytes())[1]
    assert interface.differences(interface) == []
    assert interface.differences(replace(interface, inputs=(Port("pixels", "int64", (1, 4)),))) == [
        "its inputs are 'pixels', not 'x'",
        "its input 'pixels' is int64, not float32",
        "its input 'pixels' has shape [1, 4], not [any, 4]",
    ]


@pytest.mark.parametrize(
    ("source", "problem"),
    [(model_bytes()[:40], "not a valid ONNX"), (model_bytes(weight=WEIGHT * np.inf), "NaN or infinity")],
    ids=["corrupt", "infinite"],
)
def test_a_broken_model_is_refused(source, problem):
    with pytest.raises(EdgefedError, match=problem):
        inspect_model(source)


def test_a_model_that_belies_its_interface_fails_its_trial():
    content, interface = inspect_model(model_bytes())
    with pytest.raises(SitOut, match="came out as") as caught:
        InferenceModel(content, replace(interface, outputs=(Port("y", "float32", (None, 5)),))).try_out()
    assert caught.value.reason is Reason.BAD_PLAN


def test_a_softmax_cannot_be_scored_as_yes_or_no():
    with pytest.raises(EdgefedError, match="Softmax"):
        inspect_model(model_bytes("Softmax"))[1].scoring("binary_cross_entropy")


def test_windows_are_never_copied_out_whole():
    class Windows:
        shape, ndim, dtype, __len__ = X.shape, 2, X.dtype, X.__len__

        def __getitem__(self, rows):
            return X[rows]

        def __array__(self, *_, **__):
            raise AssertionError("copied whole")

    model = InferenceModel(*inspect_model(model_bytes()))
    np.testing.assert_array_equal(model.predict(Windows()), model.predict(X))


def test_an_ignored_label_counts_neither_in_loss_nor_in_accuracy():
    model, labels = InferenceModel(*inspect_model(model_bytes())), LABELS["cross_entropy"]
    kept = np.arange(41) % 4 > 0
    found = model.evaluate(X, np.where(kept, labels, -100), loss="cross_entropy", ignored_label=-100)
    expected = model.evaluate(X[kept], labels[kept], loss="cross_entropy")
    assert (found.loss, found.accuracy) == pytest.approx((expected.loss, expected.accuracy))


@pytest.mark.parametrize(
    ("rows", "output", "last_step"),
    [("n", "[n, 3]", "Identity"), (7, "[7, 3]", "Identity"), ("n", "", "ReduceMean<keepdims = 0>")],
)
def test_a_model_that_outputs_its_own_loss_is_scored_by_it(rows, output, last_step):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        model (float[{rows}, 4] x, float[{rows}, 3] y) => (float{output} loss)
        {{ z = MatMul(x, w) miss = Sub(z, y) squares = Mul(miss, miss) loss = {last_step}(squares) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    found = InferenceModel(*inspect_model(model.SerializeToString())).evaluate(X, X[:, :3], loss="model")
    assert (found.examples, found.accuracy) == (41, None)
    assert found.loss == pytest.approx(np.mean((X @ WEIGHT - X[:, :3]) ** 2), rel=1e-5)
