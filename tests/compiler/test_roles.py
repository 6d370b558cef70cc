"""Trained, frozen, statistic and local tensors, and layers that behave differently in training."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from coordinator.compiler import compile_model, with_weights
from edge_agent.core.errors import EdgefedError
from tests.compiler.oracle import (
    assert_trains_as_torch,
    export,
    random_examples,
    run_model,
    train_in_torch,
    trainer_for,
)

SHAPE = (2, 6)
NORMS = [f"{layer}.{n}" for layer in (1, 5) for n in ("weight", "bias", "running_mean", "running_var")]


def normalised():
    torch.manual_seed(0)
    features = [nn.Conv1d(2, 3, 3, bias=False), nn.BatchNorm1d(3, momentum=0.3), nn.Tanh(), nn.Flatten()]
    return nn.Sequential(
        *features, nn.Linear(12, 3, bias=False), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 4)
    )


@pytest.fixture(scope="module")
def saved():
    return compile_model(normalised(), loss="mse", example=torch.zeros(1, *SHAPE)).model


def compiled_from(source, **options):
    return compile_model(source, **{"loss": "cross_entropy", "batch_size": 8, **options})


@pytest.mark.parametrize("route", ["traced", "dynamo", "saved"])
def test_batch_norm_measures_as_torch_and_the_saved_model_is_for_inference(tmp_path, saved, route):
    module, path = normalised(), tmp_path / "m.onnx"
    if route == "traced":
        export(
            module,
            SHAPE,
            path,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    elif route == "dynamo":
        export(module, SHAPE, path, dynamo=True, optimize=False)
    compiled = compiled_from(saved if route == "saved" else path)
    assert sorted(compiled.plan.statistics) == sorted(name for name in NORMS if "running" in name)
    trainer = assert_trains_as_torch(compiled, module)
    x, _ = random_examples(compiled.plan, 3)
    trained = with_weights(compiled.model, trainer.weights())
    np.testing.assert_allclose(run_model(trained, x), trainer.predict(x), atol=1e-5)


def test_a_last_batch_of_one_row_leaves_a_dense_norm_its_statistics(saved):
    compiled = compiled_from(saved)
    trainer = trainer_for(compiled)
    trainer.fit(*random_examples(compiled.plan, 1), learning_rate=0.1)
    assert all(np.isfinite(tensor).all() for tensor in trainer.weights().values())
    np.testing.assert_array_equal(trainer.weights()["5.running_var"], 1)


def test_frozen_layers_stay_out_of_the_weights_and_keep_their_statistics(saved):
    compiled, module = compiled_from(saved, freeze=["[0-4]", "!4.weight"]), normalised()
    module[:2].requires_grad_(False).eval()
    assert set(compiled.plan.shapes) == {"4.weight", *NORMS[4:], "7.weight", "7.bias"}
    assert compiled.plan.backbone.width == 12
    assert_trains_as_torch(compiled, module)


@pytest.mark.parametrize(
    ("options", "local"),
    [
        ({"keep_local": "head"}, ["7.weight", "7.bias"]),
        ({"keep_local": "head", "local": ["0"]}, ["0.weight"]),
        ({"keep_local": "norms"}, NORMS),
        ({"local": ["*.bias"]}, ["1.bias", "5.bias", "7.bias"]),
    ],
)
def test_local_tensors_train_as_any_other_and_never_travel(saved, options, local):
    compiled = compiled_from(saved, **options)
    assert sorted(compiled.plan.local_shapes) == sorted(local)
    assert set(local).isdisjoint([*compiled.plan.shapes, *compiled.plan.statistics, *compiled.weights])
    trainer = assert_trains_as_torch(compiled, normalised())
    trainer.set_local_weights(None)
    for name, value in trainer.local_weights().items():
        np.testing.assert_array_equal(value, normalised().state_dict()[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": ["7.wieght"]}, "Did you mean '7.weight'"),
        ({"freeze": "7"}, "list of patterns"),
        ({"freeze": ["*"]}, "nothing to train"),
        ({"local": ["*"]}, "nothing to learn together"),
        ({"freeze": ["1", "5"], "keep_local": "norms"}, "no BatchNorm"),
    ],
)
def test_roles_that_make_no_sense_are_refused(saved, options, message):
    with pytest.raises(EdgefedError, match=message):
        compiled_from(saved, **options)


@pytest.mark.parametrize("layer", [nn.Dropout(0.25), nn.Dropout1d(0.25)], ids=str)
def test_dropout_drops_its_share_follows_the_seed_and_is_off_for_inference(layer):
    """With zero weights, targets of one and a single step, each weight shows what became of its input."""
    module = nn.Sequential(layer, nn.Flatten(), nn.Linear(4000, 1, bias=False))
    nn.init.zeros_(module[2].weight)
    compiled = compile_model(module, loss="mse", batch_size=1, example=torch.zeros(1, 2000, 2))
    x, trainer = np.ones((1, 2000, 2), np.float32), trainer_for(compiled)

    def kept(seed):
        trainer.set_weights(compiled.weights)
        trainer.fit(x, [1], learning_rate=0.5, seed=seed)
        return trainer.weights()["2.weight"].reshape(2000, 2)

    first = kept(0)
    np.testing.assert_allclose(np.unique(first), [0, 1 / 0.75], rtol=1e-6)
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    assert (first[:, 0] == first[:, 1]).all() == isinstance(layer, nn.Dropout1d)
    assert (kept(1) != first).any()
    np.testing.assert_array_equal(kept(0), first)
    for output in (trainer.predict(x), run_model(with_weights(compiled.model, trainer.weights()), x)):
        assert output.item() == pytest.approx(first.sum(), rel=1e-4)


def test_an_embedding_never_trains_its_padding_row():
    module = nn.Sequential(nn.Embedding(5, 3, padding_idx=1), nn.Flatten(), nn.Linear(12, 2))
    compiled = compiled_from(module, example=torch.zeros(1, 4, dtype=torch.long))
    assert not assert_trains_as_torch(compiled, module).weights()["0.weight"][1].any()


def test_adapters_train_as_in_torch_and_are_merged_into_the_saved_model(tmp_path):
    module = nn.Sequential(
        nn.Conv1d(2, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 2)
    )
    compiled = compiled_from(export(module, SHAPE, tmp_path / "m.onnx"), lora_rank=2)
    assert compiled.plan.shapes == {
        "0.weight.lora_b": (4, 2),
        "3.weight.lora_b": (16, 2),
        "5.weight": (2, 16),
    }
    module.requires_grad_(False)[5].weight.requires_grad_()
    for index in (0, 3):
        adapter = Adapter(compiled.model, f"{index}.weight", module[index].weight)
        nn.utils.parametrize.register_parametrization(module[index], "weight", adapter)
    x, y = random_examples(compiled.plan, 40)
    trainer = trainer_for(compiled)
    trainer.fit(x, y, learning_rate=0.5, shuffle=False)
    expected = train_in_torch(module, compiled.plan, x, y, lr=0.5)[0](torch.from_numpy(x)).detach()
    assert np.abs(trainer.weights()["0.weight.lora_b"]).min() > 0
    np.testing.assert_allclose(trainer.predict(x), expected, atol=1e-5)
    np.testing.assert_allclose(
        run_model(with_weights(compiled.model, trainer.weights()), x), expected, atol=1e-5
    )


class Adapter(nn.Module):
    """W + BA, with A read from what merging an identity does to the file."""

    def __init__(self, model, name, weight):
        super().__init__()
        merged = onnx.load_from_string(with_weights(model, {f"{name}.lora_b": np.eye(len(weight), 2)}))
        (tensor,) = [onnx.numpy_helper.to_array(t) for t in merged.graph.initializer if t.name == name]
        self.a = (torch.tensor(tensor) - weight).flatten(1)[:2]
        self.b = nn.Parameter(torch.zeros(len(weight), 2))

    def forward(self, weight):
        return weight + (self.b @ self.a).view_as(weight)
