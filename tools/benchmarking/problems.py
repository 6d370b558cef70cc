"""Learning problems dealt to simulated devices, and running one with given settings."""

import gzip
import io
import json
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from coordinator.compiler import inspect_model
from coordinator.compiler.settings import ModelSettings
from coordinator.simulation import dealing
from coordinator.simulation.simulate import simulate
from coordinator.submission import prepare
from coordinator.task import Task, TrainingSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.training.inference import InferenceModel

Rows = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    loss: float
    accuracy: float | None
    rounds: list[dict]
    summary: dict
    model: bytes
    clusters: list[bytes]

    def per_device(self, key: str) -> float:
        return sum(row[key] for row in self.rounds) / sum(row["devices"] for row in self.rounds)


class Problem:
    def __init__(
        self, folder: Path, module: nn.Module, loss: str, devices: list[Rows], test: Rows, **training: float
    ) -> None:
        self.folder, self.test = folder, test
        self.parameters = sum(tensor.numel() for tensor in module.parameters())
        self.model = export(module, test[0][:2])
        self.task = Task("bench", ModelSettings("", loss), DataSpec("rows"), TrainingSettings(**training))
        for index, (x, y) in enumerate(devices):
            (folder / f"{index:05}").mkdir(parents=True)
            np.savez(folder / f"{index:05}/rows.npz", x=x, y=y)

    def run(
        self,
        seed: int,
        *,
        skip_crypto: bool = True,
        workers: int | None = None,
        cluster: str | None = None,
        **tables: object,
    ) -> Outcome:
        submission = prepare(replace(self.task, **tables), self.model, source="the benchmark")
        with TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
            summary = simulate(
                submission,
                self.folder,
                Path(out),
                seed=seed,
                skip_crypto=skip_crypto,
                workers=workers,
                cluster=cluster,
            )
            rounds = [json.loads(line) for line in Path(out, "rounds.jsonl").read_text().splitlines()]
            model = Path(out, "model.onnx").read_bytes()
            clusters = [path.read_bytes() for path in sorted(Path(out).glob("cluster-*.onnx"))]
            score = InferenceModel(*inspect_model(Path(out, "model.onnx"))).evaluate(
                *self.test, loss=self.task.model.loss
            )
        return Outcome(score.loss, score.accuracy, rounds, summary, model, clusters)


def export(module: nn.Module, example: np.ndarray) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        axes = {"x": {0: "batch"}, "y": {0: "batch"}}
        names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
        torch.onnx.export(
            module.eval(), (torch.from_numpy(example),), file := io.BytesIO(), dynamo=False, **names
        )
    return file.getvalue()


def weights_in(model: bytes) -> list[np.ndarray]:
    return [numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(model).graph.initializer]


def read_images(source: Path, part: str) -> Rows:
    """MNIST or Fashion-MNIST; `part` is "train" or "t10k"."""
    images, labels = (
        gzip.decompress((source / f"{part}-{name}-ubyte.gz").read_bytes())
        for name in ("images-idx3", "labels-idx1")
    )
    x = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) / np.float32(255)
    return x, np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def deal_dirichlet(rows: Rows, devices: int, concentration: float = 0.5) -> list[Rows]:
    x, y = rows
    hands = dealing.dirichlet(y, devices, np.random.default_rng(0), alpha=concentration)
    return [(x[hand], y[hand]) for hand in hands]


def two_nn() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


def lenet() -> nn.Module:
    torch.manual_seed(0)
    convolutions = [
        layer for sides in ((1, 6), (6, 16)) for layer in (nn.Conv2d(*sides, 5), nn.ReLU(), nn.MaxPool2d(2))
    ]
    return nn.Sequential(
        *convolutions,
        nn.Flatten(),
        nn.Linear(256, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, 10),
    )


def linear(features: int, outputs: int, *, bias: bool = True) -> nn.Module:
    layer = nn.Linear(features, outputs, bias=bias)
    for tensor in layer.parameters():
        nn.init.zeros_(tensor)
    return layer
