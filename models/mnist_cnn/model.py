"""The CNN of McMahan et al. 2017: 1,663,370 parameters. Run this file to write model.onnx beside it."""

from pathlib import Path

import torch
from torch import nn

INPUT_SHAPE = (1, 28, 28)


def build() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 512),
        nn.ReLU(),
        nn.Linear(512, 10),
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE), Path(__file__).with_name("model.onnx")
    torch.onnx.export(build().eval(), (example,), path, dynamic_shapes=({0: "batch"},), external_data=False)
