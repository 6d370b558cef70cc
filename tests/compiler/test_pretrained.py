"""New heads, and frozen backbones that hold operators with no gradient."""

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from coordinator.cli import cli
from coordinator.compiler import compile_model, with_head, with_weights
from edge_agent.core.errors import EdgefedError
from tests.compiler.oracle import export, from_text, random_examples, run_model, trainer_for

# Quantised, with a loop, and with a size that depends on the data.
ODD_BACKBONE = from_text(
    """(float[n, 3] x) => (float[n, 3] y) {
        h = MatMul(x, w)
        codes, step, zero = DynamicQuantizeLinear(w)
        coarse = DequantizeLinear(codes, step, zero)
        twice = Constant<value_int=2>()
        go = Constant<value=bool {1}>()
        looped = Loop(twice, go, h) <body = step(int64 i, bool on, float[n,3] a) => (bool on2, float[n,3] b) {
            on2 = Identity(on)
            c = MatMul(a, coarse)
            b = Tanh(c)
        }>
        places = NonZero(looped)
        floats = Cast<to=1>(places)
        least = ReduceMin<keepdims=0>(floats)
        y = Add(looped, least)
    }""",
    w=np.random.default_rng(0).normal(size=(3, 3)),
)


def weights_of(model):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load_from_string(model).graph.initializer}


def test_a_refusal_names_what_to_freeze_and_the_frozen_backbone_runs_once_for_each_example():
    model = with_head(ODD_BACKBONE, 2)
    with pytest.raises(EdgefedError, match=r'(?s)\(Loop\) has no gradient rule.*freeze = \["w"\]'):
        compile_model(model, loss="mse")
    compiled = compile_model(model, loss="mse", batch_size=4, freeze=["w"])
    (x, y), trainer, pauses = random_examples(compiled.plan, 8), trainer_for(compiled), []
    for data in (x[::-1], x, x):
        trainer.set_weights(compiled.weights)
        pauses.append([])
        trainer.fit(
            data, y, epochs=3, learning_rate=0.1, shuffle=False, checkpoint=lambda: pauses[-1].append(1)
        )
    assert [len(each) - len(pauses[2]) for each in pauses] == [2, 2, 0]  # One before each of its two batches.

    features, (weight, bias) = run_model(ODD_BACKBONE, x), compiled.weights.values()
    for rows in [slice(0, 4), slice(4, 8)] * 3:
        errors = (features[rows] @ weight.T + bias - y[rows]) / 4
        weight, bias = weight - 0.1 * errors.T @ features[rows], bias - 0.1 * errors.sum(0)
    saved = run_model(with_weights(compiled.model, trainer.weights()), x)
    for found in (saved, trainer.predict(x)):
        np.testing.assert_allclose(found, features @ weight.T + bias, atol=1e-5)


def test_the_command_replaces_a_classifier_and_the_result_compiles(tmp_path):
    module = nn.Sequential(
        nn.Conv1d(1, 5, 2), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(5, 9), nn.Softmax(1)
    )
    old, new, runner = str(export(module, (1, 4), tmp_path / "m.onnx")), tmp_path / "new.onnx", CliRunner()
    assert "overwrite" in runner.invoke(cli, ["head", old, "--outputs", "2", "--out", old]).output
    assert runner.invoke(cli, ["head", old, "--outputs", "2", "--out", str(new)]).exit_code == 0
    weights, x = weights_of(new.read_bytes()), torch.rand(3, 1, 4)
    assert list(weights) == ["0.weight", "0.bias", "new_head.weight", "new_head.bias"]
    expected = module[:3](x).detach().numpy() @ weights["new_head.weight"].T
    np.testing.assert_allclose(run_model(new.read_bytes(), x.numpy()), expected, atol=1e-6)
    report = runner.invoke(cli, ["compile", str(new), "--freeze", "0"]).output
    assert all(text in report for text in ("12 in 2 tensors", "48 bytes each way", "5 features"))
    with pytest.raises(EdgefedError, match="no value named 'nothing'"):
        with_head(old, 2, after="nothing")


@pytest.mark.parametrize(("pooling", "positions"), [("mean", 2), ("first", 1)])
def test_a_head_on_an_encoder_pools_the_positions_that_its_mask_allows(pooling, positions):
    table = np.random.default_rng(0).normal(size=(9, 4))
    encoder = from_text(
        "(int64[n, t] ids, int64[n, t] attention_mask) => (float[n, t, 4] y) { y = Gather(table, ids) }",
        table=table,
    )
    compiled = compile_model(with_head(encoder, 2, pooling=pooling), loss="mse", input_shape=(3,))
    found = trainer_for(compiled).predict({"ids": [[5, 7, 1]], "attention_mask": [[1, 1, 0]]})
    expected = table[[5, 7][:positions]].mean(0) @ compiled.weights["new_head.weight"].T
    np.testing.assert_allclose(found[0], expected, atol=1e-6)
