"""Every way to work out a layer, whether or not the cost model would choose it, against torch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from coordinator.compiler import compile_model
from coordinator.compiler.forms import convolution, recurrent
from coordinator.compiler.forms.convolution import ways_for
from coordinator.compiler.forms.layout import ByChannel, ByPosition
from coordinator.compiler.forms.pooling import max_pool
from coordinator.compiler.forms.tiles import by_tiles
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.gradients.window import Window
from coordinator.compiler.graph import Value, constant, make_node
from coordinator.compiler.running import evaluate
from tests.compiler.oracle import IN_TRAINING, Custom, assert_trains_as_torch, export


@pytest.mark.parametrize("seed", range(40))
def test_every_way_gives_the_output_and_gradients_of_torch(seed):
    random = np.random.default_rng(seed)
    axes, channels = seed % 3 + 1, int(random.integers(1, 4))
    groups, plain = channels if seed % 4 == 0 else 1, seed % 5 < 3
    channels, outputs = (2 * groups, 3 * groups) if seed % 8 == 4 else (channels, groups if groups > 1 else 2)
    kernel = random.integers(1, 2 if seed % 10 == 1 else 6 - axes // 3 * 3, axes)
    strides, dilations = random.integers(1, 2 if plain else 4, (2, axes))
    pads = random.integers(0, kernel + (seed % 10 != 1))
    space = (kernel - 1) * dilations + random.integers(1, 12 // axes, axes)
    x = torch.randn(seed % 2 + 1, channels, *space, requires_grad=True)
    filters = torch.randn(outputs, channels // groups, *kernel, requires_grad=True)
    convolve = getattr(nn.functional, f"conv{axes}d")
    y = convolve(x, filters, None, strides.tolist(), pads.tolist(), dilations.tolist(), groups)
    pools = seed % 7 < 3 and min(y.shape[2:]) > 1
    y = getattr(nn.functional, f"max_pool{axes}d")(y, 2) if pools else y
    upstream = torch.randn_like(y)
    expected = [y.detach(), *torch.autograd.grad(y, [x, filters], upstream)]

    given = {Value(tuple(tensor.shape)): tensor.detach().numpy() for tensor in (x, filters)}
    attributes = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist() * 2}
    source, weights = given
    layout = (ByPosition, ByChannel)[seed // 20].of(source)
    source = layout.leave(layout.enter(source) * 1.0, source.shape)
    node = make_node("Conv", [source, weights], attributes | {"group": groups})
    window = Window.of(node, tuple(kernel))
    ways = list(ways_for(node, window))
    assert len(ways) > 1
    for way in ways:
        output = way(node, window)
        if pools:
            pool = make_node("MaxPool", [output], {"kernel_shape": [2] * axes, "strides": [2] * axes})
            output = max_pool(pool) or pool.output
        gradients = backpropagate(output, constant(upstream.numpy()), list(given))
        for found, wanted in zip(evaluate([output, *gradients.values()], given), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=3e-5 * wanted.abs().max().item(), err_msg=str(way))


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("by_channel", ["", "abc", "b", "ac"])
def test_norms_gates_and_pools_train_as_in_torch_in_either_layout(
    tmp_path, monkeypatch, by_channel, batch_size
):
    def way(layer, *_):
        name = {3: "a", 2: "b", 1: "c"}[layer.inputs[1].shape[2]]
        return partial(by_tiles, tile=(2, 2)) if name in by_channel else convolution._unfolded

    def forward(self, x):
        x = self.first(self.a(x)).tanh()
        x = x * self.gate(x.mean((2, 3))).sigmoid()[..., None, None] * x.mean((1, 2, 3), True).exp()
        x = nn.functional.max_pool2d(self.slope(self.second(self.b(x))), 3, 2, 1)
        return nn.functional.avg_pool2d(x + self.c(x), 2, 1, 1, count_include_pad=False).flatten(1)

    monkeypatch.setattr(convolution, "_cheapest_way", way)
    layers = {name: nn.Conv2d(3, 3, kernel) for name, kernel in (("a", 3), ("b", 2), ("c", 1))}
    norms = {"first": nn.BatchNorm2d(3), "second": nn.BatchNorm2d(3)}
    module = Custom(forward, **layers, **norms, gate=nn.Linear(3, 3), slope=nn.PReLU(3))
    path = export(module, (3, 9, 8), tmp_path / "m.onnx", **IN_TRAINING)
    assert_trains_as_torch(compile_model(path, loss="mse", batch_size=batch_size), module, steps=4)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_whose_input_joins_its_state_trains_as_in_torch(tmp_path, monkeypatch, kind):
    layer = kind(2, 3, num_layers=2, batch_first=True, bidirectional=kind is nn.GRU)
    path = export(
        module := Custom(lambda self, x: self.layer(x)[0], layer=layer), (5, 2), tmp_path / "m.onnx"
    )
    apart = compile_model(path, loss="mse", batch_size=4)
    monkeypatch.setattr(recurrent, "_CACHED_VALUES", 0)
    joined = compile_model(path, loss="mse", batch_size=4)
    assert joined.plan != apart.plan
    assert_trains_as_torch(joined, module, lr=0.5)
