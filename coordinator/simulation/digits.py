"""The demo's own task: scikit-learn's 1,797 handwritten digits, and a small network to read them."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from coordinator.compiler import compile_model
from coordinator.compiler.settings import ModelSettings
from coordinator.submission import TrainingSubmission, prepare
from coordinator.task import Task, TrainingSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.training.trainer import Trainer

DEVICES, HELD_OUT = 10, 360
PIXELS, HIDDEN, CLASSES = 64, 256, 10


class Digits:
    def __init__(self) -> None:
        from sklearn.datasets import load_digits

        x, y = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(y))
        self._x, self._y = (x[order] / 16).astype(np.float32), y[order]

    def deal(self, folder: Path) -> None:
        for device, rows in enumerate(np.array_split(np.arange(HELD_OUT, len(self._y)), DEVICES)):
            (folder / f"device-{device}").mkdir(parents=True)
            np.savez(folder / f"device-{device}" / "digits.npz", x=self._x[rows], y=self._y[rows])

    def submission(self) -> TrainingSubmission:
        training = TrainingSettings(rounds=30, devices_per_round=DEVICES, epochs=3, learning_rate=0.2)
        data = DataSpec("digits", holdout=0.1)  # It gives the dashboard its chart of accuracy.
        task = Task("digits", ModelSettings("model.onnx", "cross_entropy"), data, training)
        return prepare(task, _network(), source="the demo")

    def accuracy(self, model: Path) -> float | None:
        """On digits that no device holds."""
        compiled = compile_model(model, loss="cross_entropy", batch_size=HELD_OUT)
        trainer = Trainer(compiled.plan)
        trainer.set_weights(compiled.weights)
        return trainer.evaluate(self._x[:HELD_OUT], self._y[:HELD_OUT]).accuracy


def _network() -> bytes:
    random = np.random.default_rng(0)

    def layer(name: str, inputs: int, outputs: int) -> dict[str, NDArray[np.float64]]:
        return {
            f"{name}.weight": random.normal(0, inputs**-0.5, (outputs, inputs)),
            f"{name}.bias": np.zeros(outputs),
        }

    weights = layer("hidden", PIXELS, HIDDEN) | layer("output", HIDDEN, CLASSES)
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "hidden.weight", "hidden.bias"], ["sums"], transB=1),
            helper.make_node("Relu", ["sums"], ["features"]),
            helper.make_node("Gemm", ["features", "output.weight", "output.bias"], ["logits"], transB=1),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", PIXELS])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    model: bytes = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8
    ).SerializeToString()
    return model
