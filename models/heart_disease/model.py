"""Logistic regression on ten clinical features. Run this file to write model.onnx beside it."""

from pathlib import Path

import torch
from torch import nn

INPUT_SHAPE = (10,)


def build() -> nn.Module:
    return nn.Sequential(nn.Linear(*INPUT_SHAPE, 1), nn.Sigmoid())


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE), Path(__file__).with_name("model.onnx")
    torch.onnx.export(build().eval(), (example,), path, dynamic_shapes=({0: "batch"},), external_data=False)
