"""Models as people write and export them train to the weights that torch reaches."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from coordinator.compiler import compile_model, with_weights
from edge_agent.core.errors import EdgefedError
from tests.compiler.oracle import (
    LOSSES,
    Custom,
    assert_trains_as_torch,
    export,
    random_examples,
    run_model,
    train_in_torch,
    trainer_for,
)

EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["traced", "dynamo"])


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))


def cnn():
    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.first(x / 255.0 * 200)), 2)
        x = functional.avg_pool2d(torch.tanh(self.second(x)), 2)
        return self.head(x.view(x.size(0), -1))

    return Custom(
        forward, first=nn.Conv2d(1, 3, 3, padding=1), second=nn.Conv2d(3, 4, 2), head=nn.Linear(4, 3)
    )


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "optimizer",
    [{}, {"momentum": 0.9}, {"weight_decay": 0.1}, {"momentum": 0.5, "weight_decay": 0.1}],
    ids=str,
)
@pytest.mark.parametrize(("build", "shape"), [(mlp, (6,)), (cnn, (1, 8, 8))])
def test_weights_agree_after_fifty_steps(tmp_path, loss, optimizer, build, shape):
    module = build()
    compiled = compile_model(export(module, shape, tmp_path / "m.onnx"), loss=loss, batch_size=5, **optimizer)
    assert list(compiled.weights) == [name for name, _ in module.named_parameters()]
    assert_trains_as_torch(compiled, module, steps=50, **optimizer)


@EXPORTERS
@pytest.mark.parametrize("rows", [None, 1, 3])
def test_any_exported_batch_size_trains_at_any_other(tmp_path, dynamo, rows):
    module = cnn()
    path = export(module, (1, 8, 8), tmp_path / "m.onnx", rows=rows, dynamo=dynamo)
    for batch_size in (1, 4):
        compiled = compile_model(path, loss="cross_entropy", batch_size=batch_size)
        assert not compiled.notes
        assert_trains_as_torch(compiled, module)


@pytest.mark.parametrize("opset", [9, 11, 13, 17])
def test_older_opsets(tmp_path, opset):
    module = cnn()
    path = export(
        module, (1, 8, 8), tmp_path / "m.onnx", opset_version=opset, keep_initializers_as_inputs=True
    )
    assert_trains_as_torch(compile_model(path, loss="cross_entropy", batch_size=4), module)


def sensor_network():
    return nn.Sequential(
        nn.Conv1d(2, 4, 3, stride=2, padding=1),
        nn.GELU(),
        nn.MaxPool1d(3, 2, 1),
        nn.Conv1d(4, 4, 3, padding="same", groups=4),
        nn.SiLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(4, 2),
    ).eval(), (2, 12)


def equal_parameters():
    """The exporters store only one of each pair of equal tensors."""
    layers = [nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4), nn.LayerNorm(4), nn.PReLU(), nn.Linear(4, 4)]
    for layer in (layers[0], layers[2], layers[5]):
        nn.init.constant_(layer.bias, 0.1)
    return nn.Sequential(*layers), (4,)


def transposed_weights():
    """Without a bias, or over a sequence, a Linear becomes a MatMul with a renamed weight."""
    return nn.Sequential(nn.Linear(3, 4), nn.ELU(), nn.Flatten(), nn.Linear(8, 2, bias=False)), (2, 3)


def shared_layer():
    return Custom(lambda self, x: x + self.layer(torch.sigmoid(self.layer(x))), layer=nn.Linear(4, 4)), (4,)


def buffers_and_bare_parameters():
    module = Custom(
        lambda self, x: (self.layer((x - self.mean) / self.deviation) * self.gain * 0.5).squeeze(-1),
        layer=nn.Linear(4, 1),
        gain=nn.Parameter(torch.tensor(1.5)),
    )
    module.register_buffer("mean", torch.rand(4))
    module.register_buffer("deviation", torch.rand(4) + 1)
    return module, (4,)


def fixed_statistics():
    norm = nn.BatchNorm1d(4)
    norm(torch.rand(8, 4))
    return nn.Sequential(norm, nn.Linear(4, 2)).eval(), (4,)


def branches():
    def forward(self, x):
        left, right = self.layer(x).chunk(2, dim=1)
        return self.head(torch.cat([left * right, x[:, 1:3], right[:, -1:]], dim=1))

    return Custom(forward, layer=nn.Linear(4, 6), head=nn.Linear(6, 2)), (4,)


@pytest.mark.parametrize("route", ["traced", "dynamo", "module"])
@pytest.mark.parametrize(
    "build",
    [
        sensor_network,
        equal_parameters,
        transposed_weights,
        shared_layer,
        buffers_and_bare_parameters,
        fixed_statistics,
        branches,
    ],
)
def test_what_exporters_rearrange_still_trains_as_in_torch(tmp_path, route, build):
    module, shape = build()
    source = (
        module if route == "module" else export(module, shape, tmp_path / "m.onnx", dynamo=route == "dynamo")
    )
    compiled = compile_model(
        source, loss="mse", batch_size=4, example=torch.zeros(1, *shape), weight_decay=0.1
    )
    assert_trains_as_torch(compiled, module, weight_decay=0.1)


def test_a_module_keeps_its_zero_biases_and_frozen_layers():
    module = mlp()
    module[0].requires_grad_(False)
    nn.init.zeros_(module[2].bias)
    compiled = compile_model(module, loss="cross_entropy", batch_size=4, example=np.zeros((1, 6)))
    assert list(compiled.weights) == ["2.weight", "2.bias"]
    assert_trains_as_torch(compiled, module)
    assert compile_model(compiled.model, loss="cross_entropy", batch_size=4).plan == compiled.plan


@EXPORTERS
def test_parameters_that_the_exporter_removed_are_reported(tmp_path, dynamo):
    module = nn.Sequential(nn.Conv1d(1, 2, 2, bias=False), nn.BatchNorm1d(2), nn.Flatten()).eval()
    nn.init.normal_(module[1].bias)
    compiled = compile_model(
        export(module, (1, 4), tmp_path / "m.onnx", dynamo=dynamo), loss="mse", batch_size=2
    )
    assert "BatchNorm" in compiled.notes[0]
    assert sorted(compiled.plan.shapes.values()) == [(2,), (2, 1, 2)]


def test_a_parameter_folded_into_another_value_is_refused(tmp_path):
    module = Custom(lambda self, x: x * self.logarithm.exp(), logarithm=nn.Parameter(torch.rand(4)))
    with pytest.raises(EdgefedError, match=r"'logarithm'.*optimize=False"):
        compile_model(export(module, (4,), tmp_path / "m.onnx", dynamo=True), loss="mse", batch_size=2)
    exact = export(module, (4,), tmp_path / "m.onnx", dynamo=True, optimize=False)
    assert_trains_as_torch(compile_model(exact, loss="mse", batch_size=2), module)


def test_tied_maxima_train_as_in_torch(tmp_path):
    """Equal outputs from different patches: only the choice of the first gives torch's gradient."""
    module = nn.Sequential(nn.Conv2d(2, 1, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    nn.init.ones_(module[0].weight)
    nn.init.ones_(module[0].bias)
    compiled = compile_model(export(module, (2, 6, 6), tmp_path / "m.onnx"), loss="mse", batch_size=8)
    x, y = random_examples(compiled.plan, 8)
    x = (x > 0).astype(np.float32)
    trainer = trainer_for(compiled)
    trainer.fit(x, y, learning_rate=0.1)
    expected, _ = train_in_torch(module, compiled.plan, x, y, lr=0.1)
    np.testing.assert_allclose(trainer.weights()["0.weight"], expected[0].weight.detach(), atol=1e-6)


@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        (nn.Softmax(1), "cross_entropy"),
        (nn.LogSoftmax(1), "cross_entropy"),
        (nn.Sigmoid(), "binary_cross_entropy"),
        (nn.Sigmoid(), "mse"),
    ],
)
def test_a_cross_entropy_bypasses_the_final_activation_and_the_saved_model_keeps_it(tmp_path, ending, loss):
    body = mlp()
    whole = nn.Sequential(body, ending)
    compiled = compile_model(export(whole, (6,), tmp_path / "m.onnx"), loss=loss, batch_size=4)
    x, y = random_examples(compiled.plan, 30)
    trainer = trainer_for(compiled)
    trainer.fit(x, y, learning_rate=0.1, shuffle=False)
    trained, _ = train_in_torch(whole if loss == "mse" else body, compiled.plan, x, y, lr=0.1)
    expected = (trained if loss == "mse" else nn.Sequential(trained, ending))(torch.from_numpy(x)).detach()
    np.testing.assert_allclose(trainer.predict(x), expected, atol=1e-5)
    np.testing.assert_allclose(
        run_model(with_weights(compiled.model, trainer.weights()), x), expected, atol=1e-5
    )


@pytest.mark.parametrize(("shape", "along"), [((3,), (3,)), ((2, 3), (3,)), ((3, 2), (3, 1))])
def test_mean_and_scale_are_part_of_the_saved_model_and_never_trained(tmp_path, shape, along):
    body = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 2))
    mean, scale = torch.tensor([1.0, -2, 3]), torch.tensor([2.0, 4, 8])
    path = export(body, shape, tmp_path / "m.onnx")
    compiled = compile_model(path, loss="mse", batch_size=4, mean=mean.tolist(), scale=scale.tolist())
    whole = Custom(lambda self, x: self.body((x - mean.view(along)) / scale.view(along)), body=body)
    assert_trains_as_torch(compiled, whole)
    x, _ = random_examples(compiled.plan, 3)
    np.testing.assert_allclose(run_model(compiled.model, x), whole(torch.from_numpy(x)).detach(), atol=1e-5)
    assert compile_model(compiled.model, loss="mse", batch_size=4).plan == compiled.plan
