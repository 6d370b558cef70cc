"""Exports a torch.nn.Module so that it trains as it would in torch. Only this module imports torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.graph import constant
from coordinator.compiler.model_file import first_line
from coordinator.compiler.network import Network, evaluate
from coordinator.compiler.support import TRAINING_MODE
from coordinator.compiler.torch_files import KIND
from edge_agent.core.errors import EdgefedError
from edge_agent.core.plan import Weights
from edge_agent.core.settings import require


def export_module(module: Any, example: Any) -> onnx.ModelProto:
    wrong_type = f"The model must be a path, ONNX bytes or a torch.nn.Module, not {type(module).__name__}."
    require(hasattr(module, "named_parameters"), wrong_type)
    require(example is not None, "A torch module needs an example batch: pass example=torch.zeros(1, ...).")
    import torch

    for name, layer in module.named_modules():
        if layer.training and isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            raise EdgefedError(
                f"The model can't be trained: {name} ({type(layer).__name__}) {TRAINING_MODE}."
            )
    batch = torch.as_tensor(example).detach().float()
    require(batch.ndim >= 2, "The example has no batch axis. Pass example[None].")
    try:
        # torch takes a size of 1 to be fixed.
        model = _export(module, torch.cat([batch[:1]] * 2), ({0: torch.export.Dim("batch")},))
    except EdgefedError:
        model = _export(module, batch, None)
    _tidy(model, {name for name, p in module.named_parameters(remove_duplicate=False) if not p.requires_grad})
    return model


def _export(module: Any, batch: Any, dynamic_shapes: Any) -> onnx.ModelProto:
    import torch

    try:
        with _quietly():
            # Optimising would merge equal parameters, drop zero biases and fold BatchNorm away.
            program = torch.onnx.export(
                module, (batch,), dynamo=True, optimize=False, verbose=False, dynamic_shapes=dynamic_shapes
            )
    except ImportError as error:
        raise EdgefedError(
            f"Can't export the module ({error}). Run `pip install 'edgefed[torch]'`."
        ) from error
    except Exception as error:  # The module's own code runs here, and may raise anything.
        raise EdgefedError(
            f"torch can't export the module ({first_line(error.__cause__ or error)}). "
            "Check that module(example) runs."
        ) from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def require_same_gradients(module: Any, network: Network, weights: Weights) -> None:
    """ONNX has no way to say .detach(), no_grad or a custom backward, so only torch can tell of them."""
    import torch
    from torch.utils._pytree import tree_leaves

    random = np.random.default_rng(0)
    x, seed = (random.random(value.shape, np.float32) for value in (network.features, network.output))
    gradients = backpropagate(network.output, constant(seed), list(network.weights.values()))
    found = evaluate(network, [gradients[network.weights[name]] for name in weights], x, weights)
    parameters = dict(module.named_parameters(remove_duplicate=False))
    with torch.enable_grad():
        output = tree_leaves(module(torch.from_numpy(x)))[0]
        total = (output.flatten() * torch.from_numpy(seed).flatten()).sum().requires_grad_()
        expected = torch.autograd.grad(total, [parameters[name] for name in weights], materialize_grads=True)
    # Loose, since rounding can put a value on the other side of a Relu or a maximum.
    floor = 1e-4 * max(np.linalg.norm(gradient) for gradient in found)
    differing = [
        name
        for name, ours, theirs in zip(weights, found, expected, strict=True)
        if np.linalg.norm(ours - theirs.to_dense().numpy()) > 0.05 * np.linalg.norm(ours) + floor
    ]
    require(
        not differing,
        f"The gradient of {', '.join(differing)} in torch can't be expressed in ONNX. In place of "
        ".detach(), no_grad or a custom backward, freeze weights with requires_grad_(False).",
    )


def _tidy(model: onnx.ModelProto, frozen: set[str]) -> None:
    for value in model.graph.value_info:
        for entry in value.metadata_props:
            if entry.key == KIND and value.name in frozen:
                entry.value = "BUFFER"
    # These hold stack traces, with paths that shouldn't travel with the model.
    for node in model.graph.node:
        node.ClearField("metadata_props")


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of things that have no bearing here, such as torchvision's absence."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
