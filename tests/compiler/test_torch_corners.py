"""Where an exported graph alone would train otherwise than its module: ties, bounds and empty masks."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from coordinator.compiler import compile_model, with_weights
from edge_agent.core.errors import EdgefedError
from tests.compiler.oracle import IN_TRAINING, Custom, assert_trains_as_torch, export, from_text, run_model

EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["traced", "dynamo"])


def compiled_from(source, **options):
    return compile_model(source, **{"loss": "mse", "batch_size": 4, **options})


@EXPORTERS
def test_a_weight_that_starts_on_the_bound_of_its_clamp_trains(tmp_path, dynamo):
    module = Custom(
        lambda self, x: self.layer(x) * self.gate.clamp(0, 1) + self.shift.clamp(min=0),
        layer=nn.Linear(3, 2),
        gate=nn.Parameter(torch.ones(2)),
        shift=nn.Parameter(torch.zeros(2)),
    )
    path = export(module, (3,), tmp_path / "m.onnx", dynamo=dynamo, optimize=False)
    assert_trains_as_torch(compiled_from(path), module)


def test_the_first_of_equal_maxima_takes_the_gradient():
    module = Custom(
        lambda self, x: (x[:, None] + self.offsets).max(1).values, offsets=nn.Parameter(torch.zeros(3, 2))
    )
    assert_trains_as_torch(compiled_from(module, example=torch.zeros(1, 2)), module)


@pytest.mark.parametrize(("dynamo", "additive"), [(False, False), (True, False), (True, True)])
def test_a_position_may_attend_to_nothing(tmp_path, dynamo, additive):
    def forward(self, x):
        mask = (x[:, None, None, :, 0] > 0) & torch.ones(3, 3, dtype=torch.bool).tril()
        mask = torch.where(mask, 0.0, -torch.inf) if additive else mask
        queries, keys, values = self.layer(x)[:, None].chunk(3, -1)
        return functional.scaled_dot_product_attention(queries, keys, values, mask).flatten(1)

    module = Custom(forward, layer=nn.Linear(2, 6))
    compiled = compiled_from(export(module, (3, 2), tmp_path / "m.onnx", dynamo=dynamo, optimize=False))
    trainer = assert_trains_as_torch(compiled, module)
    saved = with_weights(compiled.model, trainer.weights())
    assert not run_model(saved, -np.ones((1, 3, 2), np.float32)).any()
    assert compiled_from(saved).model == saved


def test_a_padded_embedding_trains_at_another_batch_size(tmp_path):
    module = nn.Sequential(nn.Embedding(5, 3, padding_idx=1), nn.Flatten(), nn.Linear(6, 2))
    path = export(module, (2,), tmp_path / "m.onnx", rows=3, dynamo=True, dtype=torch.long, optimize=False)
    assert_trains_as_torch(compiled_from(path), module)
    (note,) = compiled_from(export(module, (2,), path, dtype=torch.long)).notes
    assert "padding_idx" in note


def test_options_that_the_export_drops_are_refused():
    module = nn.Sequential(nn.Embedding(5, 4, scale_grad_by_freq=True), nn.AvgPool2d(2, divisor_override=3))
    with pytest.raises(EdgefedError, match=r"(?s)scale_grad_by_freq.*divisor_override"):
        compiled_from(module, example=torch.zeros(1, 1, 2, dtype=torch.long))


def test_an_instance_norm_with_running_statistics_trains_only_once_they_are_fixed():
    module = nn.Sequential(nn.Conv1d(2, 3, 2), nn.InstanceNorm1d(3, affine=True, track_running_stats=True))
    module(torch.randn(4, 2, 5))
    with pytest.raises(EdgefedError, match=r"running statistics.*\.eval\(\) on that layer"):
        compiled_from(module, example=torch.zeros(1, 2, 5))
    module[1].eval()
    compiled = compiled_from(module, example=torch.zeros(1, 2, 5))
    trainer, x = assert_trains_as_torch(compiled, module), torch.randn(3, 2, 5).numpy()
    saved = with_weights(compiled.model, trainer.weights())
    np.testing.assert_allclose(run_model(saved, x), trainer.predict(x), atol=1e-5)


def test_a_cumulative_average_is_refused_unless_its_statistics_are_frozen(tmp_path):
    module = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2, momentum=None))
    path = export(module, (3,), tmp_path / "m.onnx", **IN_TRAINING)
    for source in (module, path):
        with pytest.raises(EdgefedError, match=r"momentum=None.*such as 0\.1"):
            compiled_from(source, example=torch.zeros(1, 3))
    module[1].eval()
    assert_trains_as_torch(compiled_from(path, freeze=["*.running_*"]), module, lr=1e-5)


def test_buffers_that_would_change_in_torch_get_a_note():
    module = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2)))
    assert any("0._u" in note for note in compiled_from(module, example=torch.zeros(1, 3)).notes)


def test_a_models_own_weight_may_be_named_like_an_adapter():
    graph = (
        '(float[n, 3] x) => (float[n, 3] y) {h = MatMul(x, a) g = MatMul(h, "own.lora_b") y = MatMul(g, c)}'
    )
    model = from_text(graph, **dict.fromkeys(["a", "own.lora_b", "c"], np.eye(3)))
    assert list(compiled_from(model, freeze=["a"]).weights) == ["own.lora_b", "c"]


def test_a_matrix_that_is_cut_into_several_layers_gets_an_adapter():
    graph = """(float[n, 3] x) => (float[n, 2] y) {
        a, b = Split<num_outputs=2>(weight) p = Gemm<transB=1>(x, a) q = Gemm<transB=1>(x, b) y = Mul(p, q)
    }"""
    model = from_text(graph, weight=np.ones((4, 3)))
    assert compiled_from(model, lora_rank=1).plan.shapes == {"weight.lora_b": (4, 1)}
