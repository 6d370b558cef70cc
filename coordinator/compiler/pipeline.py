"""The compiler's stages, in order."""

import logging
import os
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
import onnx
from numpy.typing import ArrayLike

from coordinator.compiler.compiled import CompiledModel
from coordinator.compiler.gradients import reached_weights
from coordinator.compiler.model_file import at_plan_opset, read_model
from coordinator.compiler.network import (
    Network,
    Signature,
    read_network,
    read_signature,
    require_faithful,
    with_batch_size,
)
from coordinator.compiler.optimizers import OPTIMIZERS
from coordinator.compiler.planning import build_plan
from coordinator.compiler.roles import choose_weights
from coordinator.compiler.standardizing import standardize
from coordinator.compiler.support import require_supported
from coordinator.compiler.torch_export import export_module, require_same_gradients
from coordinator.compiler.torch_files import restore_parameters
from edge_agent.core.plan import Loss, Weights
from edge_agent.core.settings import require, suggest
from edge_agent.training.runtime import Session

log = logging.getLogger(__name__)

_FILE = (str, os.PathLike, bytes)
_NOTHING_TO_TRAIN = (
    "The model has nothing to train: no float32 weight affects its output. "
    "Export it with its parameters, unfrozen and unquantised."
)


def compile_model(
    model: Any,
    *,
    loss: str,
    batch_size: int,
    optimizer: str = "sgd",
    momentum: float = 0.0,
    weight_decay: float = 0.0,
    example: Any = None,
    mean: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> CompiledModel:
    """`model` is a path, ONNX bytes, or a torch.nn.Module with an `example` batch.

    `mean` and `scale`, each one number or one for each feature, standardise the input inside the model.
    Whatever can't be trained raises EdgefedError, with the cure.
    """
    require(loss in get_args(Loss), f"There is no loss {loss!r}. {suggest(loss, get_args(Loss))}")
    require(optimizer in OPTIMIZERS, f"There is no optimizer {optimizer!r}. {suggest(optimizer, OPTIMIZERS)}")
    require(
        isinstance(batch_size, int | np.integer) and batch_size >= 1,
        f"batch_size must be a whole number of at least 1, not {batch_size!r}.",
    )
    rule = OPTIMIZERS[optimizer](momentum, weight_decay)
    example = example[0] if isinstance(example, tuple) and len(example) == 1 else example

    proto, notes = _load(model, example)
    signature = read_signature(proto.graph, None if example is None else tuple(np.shape(example)))
    weights, guesses = choose_weights(proto)
    standardize(proto.graph, signature, mean, scale)
    network, weights = _trainable_network(proto, signature, weights, int(batch_size))
    saved = proto.SerializeToString()
    require_faithful(network, saved, signature, weights)
    if not isinstance(model, _FILE):
        require_same_gradients(model, with_batch_size(network, signature.rows or 2), weights)
    plan = build_plan(network, cast(Loss, loss), rule)
    Session(plan.step_graph)  # What a device would refuse to load is refused now, before any round.
    for note in notes + guesses:
        log.warning(note)
    return CompiledModel(plan, weights, saved, (*notes, *guesses))


def _load(model: Any, example: Any) -> tuple[onnx.ModelProto, list[str]]:
    if not isinstance(model, _FILE):
        return export_module(model, example), []
    proto = read_model(model if isinstance(model, bytes) else Path(model))
    return proto, restore_parameters(proto)


def _trainable_network(
    model: onnx.ModelProto, signature: Signature, weights: Weights, rows: int
) -> tuple[Network, Weights]:
    """A weight that no gradient reaches stays as it is, as in torch, so it is read again as a constant."""
    graph = at_plan_opset(model).graph
    require_supported(graph, weights)
    network = read_network(graph, signature, weights, rows)
    reached = reached_weights(network.output, list(network.weights.values()))
    trained = {name: array for name, array in weights.items() if network.weights[name] in reached}
    require(len(trained) > 0, _NOTHING_TO_TRAIN)
    return (
        network if len(trained) == len(weights) else read_network(graph, signature, trained, rows)
    ), trained
