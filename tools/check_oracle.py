"""FedAvg on the demo's network in plain float64 numpy, sharing no code with the compiler or the rounds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

Weights = dict[str, NDArray]
Examples = tuple[NDArray, NDArray]

LEARNING_RATE, EPOCHS = 0.1, 2


def read_weights(model: Path) -> Weights:
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer}


def federated_average(weights: Weights, devices: Sequence[Examples], rounds: int) -> Weights:
    counts = [len(y) for _, y in devices]
    for _ in range(rounds):
        models = [_train(weights, x.astype(np.float64), y) for x, y in devices]
        weights = {name: np.average([model[name] for model in models], 0, counts) for name in weights}
    return weights


def relative_error(start: Weights, expected: Weights, found: Weights) -> float:
    """The worst tensor's error, as a share of how far that tensor should have moved. NaN carries through."""
    norm = np.linalg.norm
    return np.max([norm(found[name] - expected[name]) / norm(expected[name] - start[name]) for name in start])


def _train(weights: Weights, x: NDArray, y: NDArray) -> Weights:
    """Each epoch is a single batch, so the order in which a device shuffles its rows doesn't matter."""
    for _ in range(EPOCHS):
        gradients = _gradients(weights, x, y)
        weights = {name: tensor - LEARNING_RATE * gradients[name] for name, tensor in weights.items()}
    return weights


def _gradients(weights: Weights, x: NDArray, y: NDArray) -> Weights:
    features = np.maximum(x @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    odds = np.exp(features @ weights["output.weight"].T + weights["output.bias"])
    at_output = (odds / odds.sum(axis=1, keepdims=True) - np.eye(odds.shape[1])[y]) / len(y)
    at_hidden = at_output @ weights["output.weight"] * (features > 0)
    return {
        "hidden.weight": at_hidden.T @ x,
        "hidden.bias": at_hidden.sum(axis=0),
        "output.weight": at_output.T @ features,
        "output.bias": at_output.sum(axis=0),
    }
