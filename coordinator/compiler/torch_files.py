"""Undoes what torch's two exporters do for inference that would change training, or says that it can't.

Both merge parameters that happen to be equal, and fold some into others. The dynamo exporter also drops
biases that are zero, and stores constants as initialisers, but records what each tensor was.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import onnx

from coordinator.compiler.model_file import node_label, tensor_content
from edge_agent.core.errors import EdgefedError

EXACT_EXPORT = "To train exactly the module's parameters, export with dynamo=True, optimize=False."

CUMULATIVE_CURE = "ONNX has no cumulative average. Give the layer a momentum below 1, such as 0.1."

_FOLDED = (
    "The exporter folded BatchNorm into the convolutions. They train as plain ones: nothing is normalised "
    "and no statistics are kept, so a deep model needs a much lower learning rate. To keep BatchNorm, export "
    "in training mode with dynamo=True, optimize=False."
)

_BATCH_NORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")

KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_SOURCE_LINE = "pkg.torch.onnx.fx_node"


def is_anonymous(name: str) -> bool:
    """The older exporter names a tensor like this once it has computed it from parameters or buffers."""
    return name.startswith("onnx::") or name.isdigit()


def declared_parameters(model: onnx.ModelProto) -> set[str] | None:
    """The initialisers that are parameters, or None if the file doesn't record it."""
    if _SIGNATURE not in _metadata(model.graph.metadata_props):
        return None
    described = [*model.graph.value_info, *model.graph.input]
    kinds = {value.name: _metadata(value.metadata_props).get(KIND) for value in described}
    parameters = set(_parameters_by_placeholder(model.graph).values())
    # A layer that absorbs a BatchNorm loses its record, and may gain a bias named after its weight.
    names = parameters | {f"{name}_bias" for name in parameters}
    return {name for name in names if kinds.get(name) in (None, "PARAMETER")} | set(
        _folded_parameters(model.graph)
    )


def restore_parameters(model: onnx.ModelProto) -> list[str]:
    """Gives each merged parameter its own tensor again. Returns notes on those that are gone for good."""
    if _SIGNATURE in _metadata(model.graph.metadata_props):
        _require_plain_folds(model.graph)
        return _restore_dynamo(model.graph) + lost_buffers(model.graph)
    return _restore_traced(model.graph) if model.producer_name == "pytorch" else []


def lost_buffers(graph: onnx.GraphProto) -> list[str]:
    """A note on those that torch changes at each step, as spectral normalisation does."""
    signature = _metadata(graph.metadata_props).get(_SIGNATURE, "")
    changed = re.findall(r"^\w+: BUFFER_MUTATION target='([^']+)'", signature, re.MULTILINE)
    if not (lost := [name for name in changed if not name.endswith(_BATCH_NORM_BUFFERS)]):
        return []
    return [
        f"torch would update {', '.join(lost)} at each step. Here each step starts from the exported value."
    ]


def forget_parameters(graph: onnx.GraphProto, names: Collection[str]) -> None:
    """Drops the record of parameters that were removed on purpose, so that they aren't missed."""
    for entry in graph.metadata_props:
        if entry.key == _SIGNATURE:
            entry.value = re.sub(
                r"^\w+: PARAMETER target='([^']+)'.*",
                lambda m: "" if m[1] in names else m[0],
                entry.value,
                flags=re.M,
            )


def _restore_traced(graph: onnx.GraphProto) -> list[str]:
    """A parameter that equals another is exported as an Identity of it."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    aliases = [node for node in graph.node if node.op_type == "Identity" and node.input[0] in tensors]
    for node in aliases:
        source = tensors[node.input[0]]
        # Two transposed copies of one random matrix are a layer used twice, or a layer and its deep copy.
        if is_anonymous(node.output[0]) and len(source.dims) > 1 and np.ptp(tensor_content(source)):
            raise EdgefedError(
                f"The file doesn't say whether {source.name!r} is shared or copied. {EXACT_EXPORT}"
            )
        copy_initializer(graph, source, node.output[0])
        graph.node.remove(node)
    tables = dict.fromkeys(node.input[0] for node in graph.node if node.op_type == "Gather")
    return [_FOLDED] * any(name.startswith("onnx::Conv") for name in tensors) + [
        f"{name!r} has a row of zeros, which trains here even if it is a `padding_idx`. {EXACT_EXPORT}"
        for name in tables
        if name.endswith("weight") and name in tensors and _has_one_zero_row(tensors[name])
    ]


def _has_one_zero_row(table: onnx.TensorProto) -> bool:
    return len(table.dims) == 2 and int((~tensor_content(table).any(axis=1)).sum()) == 1


def _restore_dynamo(graph: onnx.GraphProto) -> list[str]:
    parameters = _parameters_by_placeholder(graph)
    present = {tensor.name for tensor in graph.initializer}.union(*_folded_parameters(graph).values())
    readers = Counter(name for node in graph.node for name in node.input)
    shared = {name for name in parameters.values() if readers[name] > 1}
    for node in graph.node:
        wanted = [parameters[word] for word in _placeholders(node) if word in parameters]
        missing = [name for name in wanted if name not in present]
        stand_ins = [index for index, name in enumerate(node.input) if name in shared and name not in wanted]
        if missing and stand_ins:
            _separate(graph, node, stand_ins, missing)
    present.update(tensor.name for tensor in graph.initializer)
    if not (gone := [name for name in parameters.values() if name not in present]):
        return []
    folded = "running_mean" in _metadata(graph.metadata_props)[_SIGNATURE] and any(
        node.op_type != "BatchNormalization" and "batch_norm" in source_line(node) for node in graph.node
    )
    return [_FOLDED] * folded + [
        f"The file lacks the module's {', '.join(gone)}. Unless tied to other weights, they aren't trained: "
        f"the exporter drops biases that are zero and folds BatchNorm away. {EXACT_EXPORT}"
    ]


def _separate(graph: onnx.GraphProto, node: onnx.NodeProto, indices: list[int], names: list[str]) -> None:
    """Points the node's inputs at copies that have the names which they had in torch."""
    if len(indices) != len(names):
        raise EdgefedError(f"The exporter merged weights of {node_label(node)} with others. {EXACT_EXPORT}")
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for index, name in zip(indices, names, strict=True):
        if name not in tensors:
            copy_initializer(graph, tensors[node.input[index]], name)
        node.input[index] = name


def _require_plain_folds(graph: onnx.GraphProto) -> None:
    """A Linear's transposed weight trains as the weight does. Anything else computed from one doesn't."""
    folded, parameters = _folded_parameters(graph), _parameters_by_placeholder(graph)
    copies = Counter(
        [t.name for t in graph.initializer] + [s for sources in folded.values() for s in sources]
    )
    for node in graph.node:
        for name in filter(folded.__contains__, node.input):
            source, *others = folded[name]
            direct = source in map(parameters.get, _placeholders(node))
            if others or copies[source] > 1 or not direct:
                raise EdgefedError(
                    f"The exporter replaced {source!r} with a value made from it. {EXACT_EXPORT}"
                )


def _folded_parameters(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """For each initialiser that was computed from parameters, their names."""
    parameters = set(_parameters_by_placeholder(graph).values())
    stored = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    folded = {}
    for value in graph.value_info:
        sources = re.findall(r"'([^']+)'", _metadata(value.metadata_props).get(_FOLDED_FROM, ""))
        if value.name in stored and parameters.intersection(sources):
            folded[value.name] = [source for source in sources if source in parameters]
    return folded


def _parameters_by_placeholder(graph: onnx.GraphProto) -> dict[str, str]:
    signature = _metadata(graph.metadata_props)[_SIGNATURE]
    return dict(re.findall(r"^(\w+): PARAMETER target='([^']+)'", signature, re.MULTILINE))


def source_line(node: onnx.NodeProto) -> str:
    """The torch operation behind a node, if the file records it."""
    return _metadata(node.metadata_props).get(_SOURCE_LINE, "")


def _placeholders(node: onnx.NodeProto) -> list[str]:
    """What the torch operation behind this node was called with."""
    return re.findall(r"%(\w+)", source_line(node))


def copy_initializer(graph: onnx.GraphProto, source: onnx.TensorProto, name: str) -> onnx.TensorProto:
    copy: onnx.TensorProto = graph.initializer.add()
    copy.CopyFrom(source)
    copy.name = name
    return copy


def _metadata(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}
