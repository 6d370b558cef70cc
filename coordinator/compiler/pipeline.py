"""The compiler's stages, in order."""

import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from coordinator.compiler.adapters import in_file
from coordinator.compiler.attention import repair_masked_attention
from coordinator.compiler.backbone import Front, split_front
from coordinator.compiler.checks import require_faithful, require_filling_ignored
from coordinator.compiler.compiled import CompiledModel
from coordinator.compiler.gradients import reached_weights
from coordinator.compiler.graph import ShapeError, Value
from coordinator.compiler.model_file import at_plan_opset, read_model
from coordinator.compiler.modes import mark_training_mode
from coordinator.compiler.network import Network, read_network
from coordinator.compiler.planning import Planner
from coordinator.compiler.recipe import Recipe
from coordinator.compiler.roles import Roles, assign_roles, with_local
from coordinator.compiler.running import with_cure
from coordinator.compiler.signature import Signature, read_signature
from coordinator.compiler.standardizing import standardize
from coordinator.compiler.support import require_supported
from coordinator.compiler.torch_export import compare_with_torch, export_module
from coordinator.compiler.torch_files import restore_parameters
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.training.runtime import Session

log = logging.getLogger(__name__)

_FILE = (str, os.PathLike, bytes)
_NOTHING_TO_TRAIN = (
    "The model has nothing to train: no float32 weight affects its output. "
    "Export it with its parameters, unfrozen and unquantised, or give it a new head with `edgefed head`."
)


def compile_model(
    model: Any,
    *,
    example: Any = None,
    mean: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    **options: Any,
) -> CompiledModel:
    """`model` is a path, ONNX bytes, or a torch.nn.Module with an `example` batch, or a tuple of them.

    `options` are the fields of `Recipe`, of which `loss` is needed.
    `mean` and `scale`, each one number or one for each feature, standardise the input inside the model.
    Whatever can't be trained raises EdgefedError, with the cure.
    """
    recipe = Recipe(**options)
    examples = () if example is None else example if isinstance(example, tuple) else (example,)
    proto, notes = _load(model, examples)
    shapes = [tuple(np.shape(each))[1:] for each in examples] or [tuple(recipe.input_shape)]
    signature = read_signature(proto.graph, shapes, own_loss=recipe.loss == "model")
    roles, guesses = assign_roles(proto, recipe)
    standardize(proto.graph, signature, mean, scale)
    saved, proto = proto.SerializeToString(), at_plan_opset(proto)
    try:
        roles, front, network_at = _trainable_part(proto, signature, roles, recipe)

        @cache
        def proven_at(rows: int) -> Network:
            require_faithful(network_at(rows), saved, front, roles.values)
            return network_at(rows)

        network = proven_at(recipe.batch_size)
        roles = with_local(roles, recipe, proto.graph, network)
        require_filling_ignored(network, front, roles.values)
        if not isinstance(model, _FILE) and mean is None and scale is None:
            notes += compare_with_torch(model, network_at(signature.rows or 2), front, roles)
        plan = Planner(proven_at, front, roles, recipe).plan()
    except ShapeError as error:
        raise EdgefedError(f"The model has no gradient: {error}. Export it with fixed sizes.") from error
    # What a device would refuse to load is refused now, before any round.
    backbones = [plan.backbone.graph] if plan.backbone else []
    with with_cure():
        for graph in [plan.step_graphs["all"], plan.forward_graph, *backbones]:
            Session(graph)
    for note in notes + guesses:
        log.warning("Note: %s", note)
    return CompiledModel(plan, {name: roles.values[name] for name in plan.shapes}, saved, (*notes, *guesses))


def _load(model: Any, examples: tuple[Any, ...]) -> tuple[onnx.ModelProto, list[str]]:
    if not isinstance(model, _FILE):
        return export_module(model, examples)
    proto = read_model(model if isinstance(model, bytes) else Path(model))
    notes = restore_parameters(proto)
    mark_training_mode(proto.graph)
    repair_masked_attention(proto.graph)
    return proto, notes


def _trainable_part(
    model: onnx.ModelProto, signature: Signature, roles: Roles, recipe: Recipe
) -> tuple[Roles, Front, Callable[[int], Network]]:
    """A weight that no gradient reaches stays as it is, as in torch, so it is read again as a constant."""
    require(bool(roles.trained), _NOTHING_TO_TRAIN)
    require_supported(model.graph, signature.outputs, in_file(model.graph, roles.trained))
    front = split_front(model, signature, in_file(model.graph, roles.values))
    weights = {name: Value(array.shape) for name, array in roles.values.items()}

    @cache
    def network_at(rows: int) -> Network:
        return read_network(model.graph, front, weights, rows, own_loss=recipe.loss == "model")

    reached = reached_weights(network_at(recipe.batch_size).output, list(weights.values()))
    if len(reached) == len(weights):
        return roles, front, network_at
    return _trainable_part(
        model, signature, roles.among({n for n in weights if weights[n] in reached}), recipe
    )
