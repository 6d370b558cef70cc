"""Exports a torch.nn.Module so that it trains as it would in torch. Only this module imports torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx

from coordinator.compiler.model_file import first_line
from coordinator.compiler.support import TRAINING_MODE
from coordinator.compiler.torch_files import KIND
from edge_agent.core.errors import EdgefedError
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
