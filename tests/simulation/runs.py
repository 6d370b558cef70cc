"""Short simulations of small problems."""

import json
from dataclasses import dataclass

import numpy as np
import onnx

from coordinator import simulate
from tests.tasks import Regression, linear_model, weights_in


@dataclass
class Run:
    folder: object
    summary: dict

    @property
    def rounds(self):
        return [json.loads(line) for line in (self.folder / "rounds.jsonl").read_text().splitlines()]

    @property
    def weights(self):
        return weights_in(self.folder / "model.onnx")

    @property
    def fingerprint(self):
        """All that a seed must decide."""
        keys = ("devices", "loss", "bytes_up", "bytes_down", "elapsed", "attempts")
        return (self.folder / "model.onnx").read_bytes(), [[row[key] for key in keys] for row in self.rounds]


def run(problem, task, data=None, *, name="run", **options):
    options = {"seed": 1, "workers": None if "cluster" in options else 1, "quiet": True} | options
    return Run(problem.folder / name, simulate(task, data or problem.data, problem.folder / name, **options))


class Classes(Regression):
    """The largest of the last three features gives the class. The first is always 0."""

    def __init__(self, folder, devices, rows=40):
        super().__init__(folder, [rows] * devices, outputs=3)
        for device, (x, _) in zip(self.devices, self.examples, strict=True):
            x[:, 0] = 0
            np.savez(device / "points.npz", x=x, y=x[:, -3:].argmax(axis=1))
        onnx.save(linear_model(self.start), folder / "model.onnx")

    def task(self, name="classes", *, tables=None, **training):
        tables = {"model": {"loss": "cross_entropy"}, "data": {"holdout": 0.25}} | (tables or {})
        return super().task(name, tables=tables, **{"learning_rate": 1.0} | training)
