"""A small MobileNetV2 for MNIST: depthwise convolutions, BatchNorm and residuals.

Run this file to write model.onnx beside it.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

INPUT_SHAPE = (1, 28, 28)
# Channels in, channels out, expansion and stride.
BLOCKS = [(16, 16, 1, 1), (16, 24, 4, 2), (24, 24, 4, 1), (24, 48, 4, 2), (48, 48, 4, 1)]


def layer(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, stride: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*layer(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [*layer(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        self.body = nn.Sequential(*expand, *depthwise, *layer(wide, outputs, 1))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.residual else self.body(x)


def build() -> nn.Module:
    return nn.Sequential(
        *layer(1, 16, 3, stride=2),
        nn.ReLU6(),
        *(InvertedResidual(*block) for block in BLOCKS),
        *layer(48, 128, 1),
        nn.ReLU6(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    example, path = torch.zeros(2, *INPUT_SHAPE), Path(__file__).with_name("model.onnx")
    # In training mode and unoptimised, so that every layer trains as it does in torch.
    torch.onnx.export(
        build(), (example,), path, dynamic_shapes=({0: "batch"},), optimize=False, external_data=False
    )
