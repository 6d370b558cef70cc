"""The models whose steps are timed: those in models/, three more, and three on which no pass was tuned."""

import runpy
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ["mnist_2nn", "mnist_cnn", "mobilenet", "sensor_cnn", "char_lstm", "char_transformer"]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first = [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        second = [nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)]
        self.body = nn.Sequential(*first, *second)
        self.skip = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet8() -> nn.Module:
    stem = [nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    blocks = [Residual(16, 16, 1), Residual(16, 32, 2), Residual(32, 64, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def lenet() -> nn.Module:
    features = [
        nn.Conv2d(3, 6, 5),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.Tanh(),
        nn.AvgPool2d(2),
    ]
    dense = [nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)]
    return nn.Sequential(*features, nn.Flatten(), *dense)


class TextGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(10_000, 64), nn.Linear(128, 4)
        self.gru = nn.GRU(64, 64, batch_first=True, bidirectional=True)

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.gru(self.embedding(words))[0].mean(1))


def dilated() -> nn.Module:
    layers = [nn.Conv1d(9, 48, 1)]
    for gap in (1, 2, 4, 8):
        layers += [nn.Conv1d(48, 48, 3, padding=gap, dilation=gap), nn.BatchNorm1d(48), nn.LeakyReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(48, 6))


def grouped() -> nn.Module:
    layers = [nn.Conv2d(1, 32, (10, 4), 2, (4, 1))]
    for _ in range(3):
        layers += [
            nn.Conv2d(32, 32, 3, padding=1, groups=4),
            nn.GroupNorm(4, 32),
            nn.SiLU(),
            nn.Conv2d(32, 32, 1),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 12))


class Mixer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 96, 4, 4), nn.Linear(96, 10)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128), nn.GELU(), nn.Linear(128, width))
            for width in (64, 96, 64, 96)
        )

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2)
        for block in self.blocks:
            x = (x + block(x)).transpose(1, 2)
        return self.head(x.mean(2))


OTHERS = {
    "resnet8": {"build": resnet8, "INPUT_SHAPE": (3, 32, 32)},
    "lenet": {"build": lenet, "INPUT_SHAPE": (3, 32, 32)},
    "text_gru": {"build": TextGru, "INPUT_SHAPE": (40,), "VOCABULARY": 10_000},
    # No pass is tuned on these.
    "dilated": {"build": dilated, "INPUT_SHAPE": (9, 100)},
    "grouped": {"build": grouped, "INPUT_SHAPE": (1, 49, 10)},
    "mixer": {"build": Mixer, "INPUT_SHAPE": (3, 32, 32)},
}
MODELS = [*REFERENCE, *OTHERS]


class ByPosition(nn.Module):
    """A row of scores for each position, which is all that onnxruntime-training's loss takes."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x).flatten(0, -2)


@dataclass(frozen=True)
class Subject:
    module: nn.Module
    shape: tuple[int, ...]
    vocabulary: int | None

    @classmethod
    def named(cls, name: str) -> "Subject":
        torch.manual_seed(0)
        definition = OTHERS.get(name) or runpy.run_path(str(ROOT / "models" / name / "model.py"))
        return cls(definition["build"](), definition["INPUT_SHAPE"], definition.get("VOCABULARY"))

    def examples(self, rows: int) -> tuple[Tensor, Tensor]:
        shape = (rows, *self.shape)
        x = torch.randint(self.vocabulary, shape) if self.vocabulary else torch.rand(shape)
        *positions, classes = self.module(x[:2]).shape[1:]
        return x, torch.randint(classes, (rows, *positions))

    def export(self, path: Path, *, by_position: bool = False) -> Path:
        """With the older exporter, whose files onnxruntime-training can still read."""
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                ByPosition(self.module) if by_position else self.module,
                self.examples(2)[:1],
                path,
                dynamo=False,
                opset_version=17,
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
                input_names=["x"],
                output_names=["y"],
                dynamic_axes={"x": {0: "n"}, "y": {0: "m"}},
            )
        return path
