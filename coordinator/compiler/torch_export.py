"""Exports a torch.nn.Module so that it trains as it would in torch. Only this module imports torch."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from coordinator.compiler.attention import repair_masked_attention
from coordinator.compiler.backbone import Front
from coordinator.compiler.checks import arrays_for, close
from coordinator.compiler.gradients import backpropagate
from coordinator.compiler.graph import constant, zeros
from coordinator.compiler.model_file import first_line
from coordinator.compiler.modes import mark_training_mode
from coordinator.compiler.network import Network
from coordinator.compiler.roles import Roles
from coordinator.compiler.running import evaluate
from coordinator.compiler.torch_files import CUMULATIVE_CURE, KIND, lost_buffers
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require


def export_module(module: Any, examples: tuple[Any, ...]) -> tuple[onnx.ModelProto, list[str]]:
    """Each layer keeps its mode. Also returns notes on what the export loses."""
    wrong_type = f"The model must be a path, ONNX bytes or a torch.nn.Module, not {type(module).__name__}."
    require(hasattr(module, "named_parameters"), wrong_type)
    require(bool(examples), "A torch module needs an example batch: pass example=torch.zeros(1, ...).")
    import torch

    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and layer.track_running_stats:
            require(
                layer.momentum is not None or not layer.training,
                f"The BatchNorm {name!r} has momentum=None. {CUMULATIVE_CURE}",
            )
    batches = [torch.as_tensor(example).detach() for example in examples]
    batches = [batch.float() if batch.is_floating_point() else batch for batch in batches]
    require(all(batch.ndim for batch in batches), "The example has no batch axis. Pass example[None].")
    try:
        # torch takes a size of 1 to be fixed.
        pairs, batch_axis = [torch.cat([batch[:1]] * 2) for batch in batches], {0: torch.export.Dim("batch")}
        model = _export(module, pairs, (batch_axis,) * len(batches))
    except EdgefedError:
        model = _export(module, batches, None)
    mark_training_mode(model.graph)
    repair_masked_attention(model.graph)
    _tidy(model, {name for name, p in module.named_parameters(remove_duplicate=False) if not p.requires_grad})
    notes = [
        f"The export loses the dropout between the layers of {name}. Stack single layers, with nn.Dropout."
        for name, layer in module.named_modules()
        if isinstance(layer, torch.nn.RNNBase) and layer.training and layer.dropout and layer.num_layers > 1
    ]
    return model, notes + lost_buffers(model.graph)


def _export(module: Any, batches: list[Any], dynamic_shapes: Any) -> onnx.ModelProto:
    import torch

    try:
        with _quietly():
            # Optimising would merge equal parameters, drop zero biases and fold BatchNorm away.
            program = torch.onnx.export(
                module,
                tuple(batches),
                dynamo=True,
                optimize=False,
                verbose=False,
                dynamic_shapes=dynamic_shapes,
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


def compare_with_torch(module: Any, network: Network, front: Front, roles: Roles) -> list[str]:
    """ONNX has no way to say .detach(), no_grad or a custom backward, so only torch can tell of them.

    Both sides run as for inference, where nothing is random. Returns notes.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    module = copy.deepcopy(module).eval()
    parameters = dict(module.named_parameters(remove_duplicate=False))
    weights = {name: network.weights[name] for name in roles.trained if name in parameters}
    x, output = front.signature.made_up(network.rows, 0), network.form(training=False).output
    seed = np.asarray(np.random.default_rng(0).random(output.shape, np.float32))
    gradients = backpropagate(output, constant(seed), list(weights.values()))
    wanted = [output, *(gradients.get(weight) or zeros(weight.shape) for weight in weights.values())]
    forward, *found = evaluate(wanted, arrays_for(network, front, x, roles.values))
    with torch.enable_grad():
        result = tree_leaves(module(*map(torch.from_numpy, front.signature.feed(x).values())))[0].flatten()
        if not close(forward.ravel(), result.detach().numpy()):
            return [
                "After .eval() the module gives other outputs than the saved model will, beyond what Dropout "
                "and BatchNorm explain. Its gradients couldn't be compared with torch's."
            ]
        if not weights:
            return []
        total = (result * torch.from_numpy(seed).flatten()).sum().requires_grad_()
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
    return []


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
