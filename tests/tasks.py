"""A linear model, data for it and a task file, with FedAvg in plain numpy to hold results against."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def linear_model(weight):
    outputs, features = weight.shape
    graph = helper.make_graph(
        [helper.make_node("Gemm", ["x", "weight", "bias"], ["y"], transB=1)],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", features])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", outputs])],
        [
            numpy_helper.from_array(weight.astype(np.float32), "weight"),
            numpy_helper.from_array(np.zeros(outputs, np.float32), "bias"),
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def weights_in(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


class Regression:
    """Each device's rows fit in one batch, so shuffling changes nothing and the result is known exactly."""

    def __init__(self, folder, rows, *, features=8, outputs=2):
        random = np.random.default_rng(0)
        self.folder, self.data = folder, folder / "data"
        self.truth = random.standard_normal((outputs, features)) / np.sqrt(features)
        self.start = 0.01 * random.standard_normal((outputs, features)).astype(np.float32)
        self.rate, self.batch_size = 0.1 * outputs / np.sqrt(features / 8), max(rows)
        self.devices = [self.data / f"device-{index:03}" for index in range(len(rows))]
        self.examples = []
        for device, count in zip(self.devices, rows, strict=True):
            x = random.standard_normal((count, features)).astype(np.float32)
            self.examples.append((x, (x @ self.truth.T + 1).astype(np.float32)))
            device.mkdir(parents=True)
            np.savez(device / "points.npz", x=x, y=self.examples[-1][1])
        onnx.save(linear_model(self.start), folder / "model.onnx")

    def task(self, name="line", *, tables=None, **training):
        training = {
            "rounds": 3,
            "devices_per_round": len(self.devices),
            "learning_rate": self.rate,
            "batch_size": self.batch_size,
        } | training
        document = {
            "model": {"file": "model.onnx", "loss": "mse"},
            "data": {"name": "points"},
            "training": training,
        }
        text = f"name = {json.dumps(name)}\n"
        for table in document | (tables or {}):
            keys = document.get(table, {}) | (tables or {}).get(table, {})
            text += f"[{table}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        path = self.folder / f"{name}.toml"
        path.write_text(text)
        return path

    def fedavg(self, cohorts):
        """The weights, and each round's loss, after a round with each cohort of device numbers."""
        weight, bias, losses = self.start.astype(float), np.zeros(len(self.start)), []
        for cohort in cohorts:
            x, y = (np.concatenate([self.examples[device][part] for device in cohort]) for part in (0, 1))
            error = x @ weight.T + bias - y
            losses.append(np.mean(error**2))
            weight = weight - self.rate * 2 * error.T @ x / error.size
            bias = bias - self.rate * 2 * error.sum(axis=0) / error.size
        return {"weight": weight, "bias": bias}, losses

    def assert_matches(self, weights, cohorts):
        for name, expected in self.fedavg(cohorts)[0].items():
            np.testing.assert_allclose(weights[name], expected, atol=1e-5)
