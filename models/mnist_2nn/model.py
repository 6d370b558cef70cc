"""The "2NN" of McMahan et al. 2017: 199,210 parameters. Run this file to write model.onnx beside it."""

from pathlib import Path

import torch
from torch import nn

INPUT_SHAPE = (784,)


def build() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE), Path(__file__).with_name("model.onnx")
    torch.onnx.export(build().eval(), (example,), path, dynamic_shapes=({0: "batch"},), external_data=False)
