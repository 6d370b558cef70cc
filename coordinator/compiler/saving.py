"""Writes trained weights back into the user's model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from coordinator.compiler.adapters import merged
from edge_agent.core.plan import require_shapes


def with_weights(model: bytes, weights: Mapping[str, NDArray[Any]]) -> bytes:
    """The same model, with new values for the named tensors, and with adapters merged in."""
    proto = onnx.load_model_from_string(model)
    weights = merged(proto.graph, weights)
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer if tensor.name in weights}
    require_shapes(weights, {name: tuple(tensor.dims) for name, tensor in tensors.items()})
    for name, tensor in tensors.items():
        tensor.ClearField("float_data")
        tensor.raw_data = np.asarray(weights[name], "<f4").tobytes()
    return bytes(proto.SerializeToString())
