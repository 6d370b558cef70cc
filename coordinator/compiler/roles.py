"""Gives each of a model's stored tensors a role: trained, statistic or frozen, and shared or local."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import onnx

from coordinator.compiler.adapters import SUFFIX, new_adapters
from coordinator.compiler.graph import Value, nodes_in_order
from coordinator.compiler.guessing import NEW_HEAD, guess_weights
from coordinator.compiler.model_file import attributes_of, node_label, tensor_content
from coordinator.compiler.modes import in_training
from coordinator.compiler.network import Network
from coordinator.compiler.recipe import Recipe
from coordinator.compiler.torch_files import CUMULATIVE_CURE, is_anonymous
from edge_agent.core.plan import Weights
from edge_agent.core.settings import require, suggest

_FIXED_STATISTICS = (
    "BatchNorm keeps the statistics that it has, as in torch after .eval(). To update them, export the "
    "module in training mode, with optimize=False."
)


@dataclass(frozen=True)
class Roles:
    """`values` has every tensor that changes, in the file's order. The model's others are frozen."""

    values: Weights
    statistics: frozenset[str]
    local: frozenset[str] = frozenset()

    @property
    def trained(self) -> list[str]:
        return [name for name in self.values if name not in self.statistics]

    @property
    def shared(self) -> list[str]:
        return [name for name in self.values if name not in self.local]

    def among(self, names: Collection[str]) -> "Roles":
        values = {name: value for name, value in self.values.items() if name in names}
        return Roles(values, self.statistics.intersection(names), self.local.intersection(names))


def assign_roles(model: onnx.ModelProto, recipe: Recipe) -> tuple[Roles, list[str]]:
    """Also returns notes on what may surprise."""
    weights, guesses = guess_weights(model)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    norms = batch_norms(model.graph)
    pairs = [node.input[3:5] for node in norms if in_training(node) and set(node.input[3:5]) <= set(stored)]
    frozen = matching(
        recipe.freeze, [*weights, *(name for pair in pairs for name in pair)], model.graph, "freeze"
    )
    statistics = frozenset(name for pair in pairs if frozen.isdisjoint(pair) for name in pair)
    values = {
        name: tensor_content(tensor).copy() if name in statistics else weights[name]
        for name, tensor in stored.items()
        if name in statistics or (name in weights and name not in frozen)
    }
    if recipe.lora_rank:
        values, statistics = _with_adapters(values, recipe, model.graph), frozenset()
    for node in norms:
        # torch exports momentum=None as the pace of its next step alone, which at first is 1.
        require(
            node.input[3] not in statistics or attributes_of(node).get("momentum") != 0,
            f"{node_label(node)} would keep only its last batch's statistics, which is how torch exports "
            f"momentum=None. {CUMULATIVE_CURE}",
        )
    notes = [note for name, note in guesses.items() if name not in frozen and not recipe.lora_rank]
    if any(not in_training(node) and node.input[1] in values for node in norms):
        notes.append(_FIXED_STATISTICS)
    return Roles(values, statistics), notes


def _with_adapters(values: Weights, recipe: Recipe, graph: onnx.GraphProto) -> Weights:
    """Everything else is frozen, but for a new head and a matrix too narrow for an adapter."""
    assert recipe.lora_rank
    adapters = new_adapters(graph, values, recipe.lora_rank)
    require(
        any(adapters.values()),
        f"No dense layer or convolution that isn't frozen is wider than `lora_rank` ({recipe.lora_rank}). "
        "Lower it, or train without it.",
    )
    trained: Weights = {}
    for name, value in values.items():
        if name.startswith(f"{NEW_HEAD}."):
            trained[name] = value
        elif name in adapters:
            trained |= adapters[name] or {name: value}
    return trained


def with_local(roles: Roles, recipe: Recipe, graph: onnx.GraphProto, network: Network) -> Roles:
    local = matching(recipe.local, roles.values, graph, "local")
    if recipe.keep_local == "head" and not recipe.local:
        local = _head(network)
    if recipe.keep_local == "norms":
        norms = {name for node in batch_norms(graph) for name in node.input[1:]}.intersection(roles.values)
        require(
            bool(norms),
            "The model has no BatchNorm that trains, so there is none to keep on each device. "
            "Export it in training mode with optimize=False, or choose another method.",
        )
        local |= norms
    require(
        not local.issuperset(roles.trained),
        "Every trained tensor would stay on the device, which leaves nothing to learn together. "
        "Name fewer in `local`, or use a model with more layers.",
    )
    require(
        bool(local) or not recipe.terms.in_turns,
        "Training in turns needs some weights that stay on the device. Name them in `local`.",
    )
    return replace(roles, local=frozenset(local))


def batch_norms(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "BatchNormalization"]


def matching(patterns: Sequence[str], names: Collection[str], graph: onnx.GraphProto, key: str) -> set[str]:
    """A pattern is a glob for a tensor or a layer. After "!", it takes back what earlier ones matched."""
    spellings = _spellings(names, graph)
    chosen: set[str] = set()
    for pattern in patterns:
        glob = pattern.removeprefix("!")
        found = {
            name
            for text, name in spellings.items()
            if text == glob or fnmatchcase(text, glob) or fnmatchcase(text, f"{glob}.*")
        }
        if not found:
            cure = suggest(glob, list(spellings)) if spellings else "The model has none."
            require(False, f"`{key}` has {pattern!r}, which matches no tensor that trains. {cure:.400}")
        chosen = chosen | found if glob == pattern else chosen - found
    return chosen


def _spellings(names: Collection[str], graph: onnx.GraphProto) -> Mapping[str, str]:
    """A weight that the exporter left nameless also answers to the path of the layer that reads it."""
    spellings = {name: name for name in names}
    for node in graph.node:
        layer = ".".join(node.name.strip("/").split("/")[:-1])
        for name in node.input:
            for suffix in ("", SUFFIX):
                if layer and name + suffix in names and is_anonymous(name):
                    spellings.setdefault(f"{layer}.weight{suffix}", name + suffix)
    return spellings


def _head(network: Network) -> set[str]:
    """The last layer that has a matrix, with every weight after it."""
    sources: dict[Value, set[str]] = {value: {name} for name, value in network.weights.items()}
    from_data, layers = {network.features}, []
    for node in nodes_in_order([network.output]):
        read = set[str]().union(*(sources.get(value, ()) for value in node.inputs))
        if from_data.isdisjoint(node.inputs):
            sources.update(dict.fromkeys(node.outputs, read))
        else:
            from_data.update(node.outputs)
            layers.append(read)
    head: set[str] = set()
    while layers and all(network.weights[name].rank < 2 for name in head):
        head |= layers.pop()
    return head
