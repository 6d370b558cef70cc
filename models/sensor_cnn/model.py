"""A 1-D CNN that names an activity from 128 readings of an accelerometer and a gyroscope.

Run this file to write model.onnx beside it.
"""

from pathlib import Path

import torch
from torch import nn

INPUT_SHAPE = (6, 128)


def build() -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(6, 32, 7, padding=3),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(32, 64, 5, padding=2),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool1d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(64, 4),
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE), Path(__file__).with_name("model.onnx")
    # In training mode and unoptimised, so that every layer trains as it does in torch.
    torch.onnx.export(
        build(), (example,), path, dynamic_shapes=({0: "batch"},), optimize=False, external_data=False
    )
