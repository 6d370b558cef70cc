"""Seeded random networks, and the relatives of the reference models, against torch."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from coordinator.compiler import compile_model
from tests.compiler.oracle import IN_TRAINING, Custom, assert_trains_as_torch, export

WIDTH = 4


def image_layer(pick):
    kernel = pick([1, 2, 3])
    return pick(
        [
            lambda: nn.Conv2d(WIDTH, WIDTH, kernel, pick([1, 2]), pick([1, 2]), groups=pick([1, 2, WIDTH])),
            lambda: nn.Conv2d(
                WIDTH, WIDTH, 3, padding=2, dilation=2, padding_mode=pick(["zeros", "replicate"])
            ),
            lambda: nn.ConvTranspose2d(
                WIDTH, WIDTH, kernel, 2, output_padding=pick([0, 1]), groups=pick([1, 2])
            ),
            lambda: nn.MaxPool2d(pick([2, 3]), pick([1, 2]), 1, ceil_mode=pick([False, True])),
            lambda: nn.AvgPool2d(pick([2, 3]), pick([1, 2]), 1, count_include_pad=pick([False, True])),
            lambda: nn.Upsample(scale_factor=2, mode=pick(["nearest", "bilinear"])),
            lambda: pick(
                [nn.BatchNorm2d(WIDTH), nn.GroupNorm(2, WIDTH), nn.InstanceNorm2d(WIDTH, affine=True)]
            ),
            lambda: Custom(lambda self, x: x + self.body(x), body=nn.Conv2d(WIDTH, WIDTH, 3, padding=1)),
            lambda: Custom(
                lambda self, x: x * self.gate(x.mean((2, 3), True)).sigmoid(), gate=nn.Conv2d(WIDTH, WIDTH, 1)
            ),
            lambda: Custom(
                lambda self, x: torch.cat([x[:, 1:].tanh(), self.side(x)], 1), side=nn.Conv2d(WIDTH, 1, 1)
            ),
            lambda: pick([nn.ReLU(), nn.ReLU6(), nn.SiLU(), nn.GELU(), nn.Hardswish(), nn.PReLU(WIDTH)]),
        ]
    )()


def sequence_layer(pick):
    def recurrent():
        both = pick([False, True])
        kind = pick([nn.LSTM, nn.GRU, nn.RNN])
        layer = kind(WIDTH, WIDTH // (1 + both), pick([1, 2]), batch_first=True, bidirectional=both)
        return Custom(lambda self, x: self.layer(x)[0], layer=layer)

    def attend(self, x):
        padding = torch.cat([x[:, :1, 0] > 1e9, x[:, 1:, 0] > 0.5], 1)
        return x + self.layer(x, x, x, key_padding_mask=padding, need_weights=False)[0]

    return pick(
        [
            recurrent,
            lambda: Custom(attend, layer=nn.MultiheadAttention(WIDTH, 2, batch_first=True)),
            lambda: nn.TransformerEncoderLayer(WIDTH, 2, 6, 0, pick(["relu", "gelu"]), batch_first=True),
            lambda: pick([nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.Softsign()]),
            lambda: Custom(lambda self, x: functional.normalize(x.flip(1) + x.cumsum(1) / 4, dim=-1)),
        ]
    )()


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_trains_as_in_torch(tmp_path, seed):
    pick = random.Random(seed).choice
    if seed % 3:
        layers = [nn.Conv2d(2, WIDTH, 3), *(image_layer(pick) for _ in range(5))]
        module, shape = (
            nn.Sequential(*layers, Custom(lambda _, x: x.square().mean((2, 3))), nn.Linear(WIDTH, 3)),
            (2, 9, 8),
        )
    else:
        module, shape = nn.Sequential(nn.Linear(2, WIDTH), *(sequence_layer(pick) for _ in range(3))), (5, 2)
    path = export(module, shape, tmp_path / "m.onnx", **IN_TRAINING)
    assert_trains_as_torch(compile_model(path, loss="cross_entropy", batch_size=4), module, steps=4)


def tied_embedding():
    table = nn.Embedding(7, 3)
    return Custom(lambda self, x: self.table(x).tanh() @ self.table.weight.T, table=table), torch.zeros(
        1, 5
    ).long()


def adaptive_pooling_and_last_states():
    def forward(self, x):
        _, (hidden, memory) = self.lstm(functional.adaptive_avg_pool2d(self.conv(x), (3, 2)).flatten(2))
        return hidden[-1] + memory[-1]

    return Custom(forward, conv=nn.Conv2d(1, 2, 2), lstm=nn.LSTM(6, 3, batch_first=True)), torch.zeros(
        1, 1, 8, 6
    )


@pytest.mark.parametrize("build", [tied_embedding, adaptive_pooling_and_last_states])
def test_a_module_that_only_the_newer_exporter_takes(build):
    module, example = build()
    assert_trains_as_torch(compile_model(module, loss="cross_entropy", batch_size=4, example=example), module)
