"""What the compiler refuses, and what it promises about its output."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from coordinator.compiler import compile_model, describe, with_weights
from edge_agent.core.errors import EdgefedError
from tests.compiler.oracle import Custom, export, from_text, run_model

SIGNATURE = "(float[n, 3] x) => (float[n, 3] y)"
LINEAR = from_text(SIGNATURE + "{ y = MatMul(x, w) }", w=np.eye(3))


def model(body, signature=SIGNATURE, **weights):
    return from_text(f"{signature} {{ {body} }}", w=np.arange(9).reshape(3, 3), **weights)


def refusal(source, **options):
    with pytest.raises(EdgefedError) as caught:
        compile_model(source, **{"loss": "mse", "batch_size": 4, **options})
    return str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "crossentropy"}, "Did you mean 'cross_entropy'"),
        ({"optimizer": "lion"}, "Choose from: sgd"),
        ({"batch_size": 0}, "batch_size"),
        ({"momentum": 1.0}, "momentum"),
        ({"weight_decay": float("nan")}, "weight_decay"),
        ({"mean": [1, 2]}, "one for each feature"),
        ({"mean": "high"}, "must be a number"),
        ({"mean": float("inf")}, "finite"),
        ({"scale": [1, 0, 1]}, "can't be 0"),
    ],
)
def test_bad_options(options, message):
    assert message in refusal(LINEAR, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "not a valid ONNX file"),
        (LINEAR[:-9], "not a valid ONNX file"),
        ("no/such.onnx", "Can't read the model no/such.onnx"),
        (42, "must be a path"),
        (nn.Linear(3, 3), "needs an example"),
        (model("y = Relu(x)"), "nothing to train"),
        (model("y = Gemm(x, w, b)", b=[0, np.nan, 0]), "'b' holds NaN"),
        (
            model("y = Gemm(x, w, z)", "(float[4, 3] x, float[3] z) => (float[n, 3] y)"),
            "differ in their first axis",
        ),
        (model("y = MatMul(x, w)", "(float[n, t, 3] x) => (float[n, t, 3] y)"), "Axis 1"),
        (model("y = MatMul(x, w)", "(float[3] x) => (float[3] y)"), "no batch axis"),
        (model("y = Identity(x)", "(double[n, 3] x) => (double[n, 3] y)"), "'x' is float64"),
        (model("h = MatMul(x, w) y = Softmax<axis=0>(h)"), "rest of its batch"),
        (model("h = MatMul(x, w) y = ReduceSum(h)"), "a row for each example"),
        (model("h = MatMul(x, w) y = Clip(x, h)"), "no gradient rule for its input 'h'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(source, message):
    assert message in refusal(source)


def with_versions(source, ir, opset):
    proto = onnx.load_from_string(source)
    proto.ir_version, proto.opset_import[0].version = ir, opset
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        (with_versions(LINEAR, onnx.IR_VERSION, onnx.defs.onnx_opset_version() + 1), "opset 21 or lower"),
        (model("a = Cast<to=11>(x) b = Tan(a) c = Cast<to=1>(b) y = MatMul(c, w)"), "Use float32"),
        (model("s = Constant<value_ints=[4, 3]>() h = Reshape(x, s) y = MatMul(h, w)"), "any batch size"),
    ],
    ids=["too new", "no kernel", "fixed batch"],
)
def test_the_cure_for_a_file_that_the_runtime_rejects_fits_the_cause(source, cure):
    message = refusal(source)
    assert "ONNX Runtime" in message
    assert cure in message
    assert ("or lower" in message) == ("opset" in cure)


def test_losses_that_do_not_suit_the_output():
    one_output = from_text("(float[n, 3] x) => (float[n, 1] y) { y = MatMul(x, w) }", w=np.ones((3, 1)))
    assert "binary_cross_entropy" in refusal(one_output, loss="cross_entropy")
    assert "ends in Softmax" in refusal(model("h = MatMul(x, w) y = Softmax(h)"), loss="binary_cross_entropy")


def test_features_must_lie_along_one_clear_axis():
    square = model("y = MatMul(x, w)", "(float[n, 3, 3] x) => (float[n, 3, 3] y)")
    assert "either axis" in refusal(square, mean=[1, 2, 3])
    assert "already" in refusal(compile_model(square, loss="mse", batch_size=1, mean=1).model, mean=1)


def test_unsupported_nodes_are_listed_all_at_once_and_only_after_a_weight():
    message = refusal(
        model("""
            early = Hardmax(x)
            h = MatMul(early, w)
            first = Hardmax(h)
            second = vendor.Magic(first)
            y = LpNormalization<p=3>(second)
        """)
    )
    assert message.splitlines()[1:-1] == [
        "  first (Hardmax) has no gradient rule.",
        "  second (vendor.Magic) is not a standard ONNX operator.",
        "  y (LpNormalization) has no gradient rule for p=3.",
    ]


def test_a_module_whose_gradient_onnx_cannot_express_is_refused():
    module = Custom(
        lambda self, x: self.head(self.body(x).detach()), body=nn.Linear(3, 3), head=nn.Linear(3, 3)
    )
    assert "gradient of body.weight, body.bias in torch" in refusal(module, example=torch.zeros(1, 3))


def test_a_weight_that_may_be_shared_or_copied_is_refused(tmp_path):
    twice = Custom(lambda self, x: self.layer(self.layer(x)), layer=nn.Linear(3, 3, bias=False))
    assert "shared or copied" in refusal(export(twice, (3,), tmp_path / "m.onnx"))


def test_side_files_are_inlined_and_a_missing_one_is_named(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(
        onnx.load_from_string(LINEAR), path, save_as_external_data=True, location="w.bin", size_threshold=0
    )
    compiled = compile_model(path, loss="mse", batch_size=2)
    assert "Give the model's path" in refusal(path.read_bytes())
    (tmp_path / "w.bin").write_bytes(b"short")
    assert "not a valid ONNX file" in refusal(path)
    (tmp_path / "w.bin").unlink()
    assert "w.bin, which is missing" in refusal(path)
    x = np.ones((1, 3), np.float32)
    np.testing.assert_array_equal(run_model(with_weights(compiled.model, {"w": 2 * np.eye(3)}), x), 2 * x)


def test_constants_and_unreached_weights_of_a_plain_file_are_not_trained():
    source = model(
        "a = Div(x, range) b = Sub(a, mean) c = MatMul(b, w) d = Add(c, shift) e = Mul(d, half)"
        "f = MatMul(x, gate) g = Greater(f, half) y = Where(g, e, x)",
        range=255,
        mean=[1, 2, 3],
        shift=[0, 0, 0],
        half=0.5,
        gate=np.eye(3),
    )
    compiled = compile_model(source, loss="mse", batch_size=2)
    assert list(compiled.weights) == ["w", "shift"]
    assert ["'mean'" in note for note in compiled.notes] == [True]


def test_weights_of_another_model_are_refused():
    for weights in ({"w": np.eye(2)}, {"v": np.eye(3)}):
        with pytest.raises(EdgefedError, match="another model"):
            with_weights(LINEAR, weights)


def test_another_process_compiles_the_same_bytes(tmp_path):
    module = nn.Sequential(nn.Conv1d(1, 2, 2), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten(), nn.Linear(4, 2))
    path = export(module, (1, 5), tmp_path / "m.onnx")
    script = f"""from coordinator import compile_model
print(compile_model({str(path)!r}, loss="mse", batch_size=3, momentum=0.5).plan.to_bytes().hex())"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert (
        bytes.fromhex(printed) == compile_model(path, loss="mse", batch_size=3, momentum=0.5).plan.to_bytes()
    )


def test_the_description_gives_the_costs():
    text = describe(compile_model(LINEAR, loss="cross_entropy", batch_size=2))
    assert all(part in text for part in ("9 in 1 tensor", "w  3 x 3", "MiB", "ms for a batch of 2"))
