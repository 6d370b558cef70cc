"""Puts `(x - mean) / scale` at the front of a model, so that it takes raw features."""

from math import prod

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from coordinator.compiler.graph import Shape
from coordinator.compiler.model_file import all_nodes
from coordinator.compiler.signature import Signature
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require

_STANDARDIZED = "edgefed.standardized"


def standardize(
    graph: onnx.GraphProto, signature: Signature, mean: ArrayLike | None, scale: ArrayLike | None
) -> None:
    if mean is None and scale is None:
        return
    require(
        not any(_STANDARDIZED in node.output for node in graph.node),
        "The model already standardises its input, from an earlier task. Remove `mean` and `scale`.",
    )
    port = signature.inputs[0]
    require(
        len(signature.inputs) == 1 and port.dtype == "float32",
        "`mean` and `scale` need a model with one float32 input. Remove them, and scale inside the model.",
    )
    means = _per_feature("mean", 0 if mean is None else mean, port.example_shape)
    scales = _per_feature("scale", 1 if scale is None else scale, port.example_shape)
    require(
        bool(scales.all()), "`scale` can't be 0, as features are divided by it. Use 1 for a constant one."
    )
    for node in all_nodes(graph.node):
        node.input[:] = [_STANDARDIZED if name == port.name else name for name in node.input]
    # Constant nodes, unlike initialisers, are never taken for weights if the saved model is trained again.
    front = [
        onnx.helper.make_node("Constant", [], ["edgefed.mean"], value=onnx.numpy_helper.from_array(means)),
        onnx.helper.make_node("Constant", [], ["edgefed.scale"], value=onnx.numpy_helper.from_array(scales)),
        onnx.helper.make_node("Sub", [port.name, "edgefed.mean"], ["edgefed.centred"]),
        onnx.helper.make_node("Div", ["edgefed.centred", "edgefed.scale"], [_STANDARDIZED]),
    ]
    for position, node in enumerate(front):
        graph.node.insert(position, node)


def _per_feature(name: str, given: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    """Shapes the values to broadcast over one example."""
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(given, np.float32)
    except (ValueError, TypeError) as error:
        raise EdgefedError(f"`{name}` must be a number or a list of numbers.") from error
    require(
        values.ndim <= 1 and bool(np.isfinite(values).all()), f"`{name}` must hold finite numbers, unnested."
    )
    if values.size == 1:
        return values.reshape(())
    if values.size == prod(shape):
        return values.reshape(shape)
    axes = [axis for axis in {0, len(shape) - 1} if shape[axis] == values.size]
    counts = f"`{name}` has {values.size} values, and the model's input has shape {shape}"
    require(len(axes) > 0, f"{counts}. Give one value, or one for each feature.")
    require(len(axes) < 2, f"{counts}, so either axis could be the features. Change the window's length.")
    return values.reshape([size if axis in axes else 1 for axis, size in enumerate(shape)])
