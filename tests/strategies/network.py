"""A small two-layer network with unlike devices, and its gradient by hand."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.tasks import Regression

FEATURES, HIDDEN, OUTPUTS = 4, 3, 2
SHAPES = {"body": (HIDDEN, FEATURES), "head": (OUTPUTS, HIDDEN)}
BODY = np.arange(HIDDEN * (FEATURES + OUTPUTS)) < HIDDEN * FEATURES
ROUNDS, EPOCHS, BATCH, RATE = 4, 2, 2, 0.05


def flat(weights):
    return np.concatenate([weights[name].ravel() for name in SHAPES if name in weights]).astype(float)


def layers(w):
    return w[BODY].reshape(SHAPES["body"]), w[~BODY].reshape(SHAPES["head"])


def forward(w, x):
    body, head = layers(w)
    return np.tanh(x @ body.T) @ head.T


class Device:
    """Its rows are all the same, so their order changes nothing, while their number sets its steps."""

    def __init__(self, x, y, rows):
        self.x, self.y, self.rows = x, y, rows
        self.batches = -(-rows // BATCH)
        self.steps = EPOCHS * self.batches

    def loss(self, w):
        return np.mean((forward(w, self.x) - self.y) ** 2)

    def gradient(self, w):
        body, head = layers(w)
        hidden = np.tanh(body @ self.x)
        error = 2 * (head @ hidden - self.y) / OUTPUTS
        return np.concatenate(
            [np.outer(error @ head * (1 - hidden**2), self.x), np.outer(error, hidden)], None
        )

    def sgd(self, w, *, extra=lambda w: 0, steps=None, momentum=0, moving=True, rate=RATE):
        velocity = 0
        for _ in range(steps or self.steps):
            velocity = momentum * velocity + self.gradient(w) + extra(w)
            w = w - rate * velocity * moving
        return w


class Network(Regression):
    def __init__(self, folder, rows=(2, 3, 6, 9, 4)):
        super().__init__(folder, rows, features=FEATURES, outputs=OUTPUTS)
        random = np.random.default_rng(1)
        self.rate, self.batch_size, self.rows = RATE, BATCH, np.array(rows)
        self.members = [
            Device(random.normal(size=FEATURES), random.normal(size=OUTPUTS), count) for count in rows
        ]
        for index in range(len(rows)):
            self.write(index)
        weights = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}
        self.start = flat(weights)
        self.save(weights)

    def write(self, index):
        member = self.members[index]
        x, y = (np.tile(row, (member.rows, 1)) for row in (member.x, member.y))
        np.savez(self.devices[index] / "points.npz", x=x, y=y)

    def save(self, weights):
        graph = helper.make_graph(
            [
                helper.make_node("Gemm", ["x", "body"], ["sums"], transB=1),
                helper.make_node("Tanh", ["sums"], ["hidden"]),
                helper.make_node("Gemm", ["hidden", "head"], ["y"], transB=1),
            ],
            "network",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", FEATURES])],
            [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", OUTPUTS])],
            [numpy_helper.from_array(tensor, name) for name, tensor in weights.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
        onnx.save(model, self.folder / "model.onnx")

    def task_with(self, tables, **training):
        return self.task(tables=tables, **{"rounds": ROUNDS, "epochs": EPOCHS} | training)

    def mean(self, vectors, cohort=slice(None)):
        return np.average(list(vectors), axis=0, weights=self.rows[cohort])


def assert_close(weights, expected):
    np.testing.assert_allclose(flat(weights), expected, atol=2e-5)
