"""The user's ONNX model: reading it, and looking into it."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, helper, inliner, numpy_helper, version_converter

from coordinator.compiler.shapes import OPSET
from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.blobs import MAX_BLOB_BYTES
from edge_agent.core.settings import require

STANDARD_DOMAINS = ("", "ai.onnx")
# Operators that only lay their first input out anew.
MOVING = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")

_MARKED = "edgefed: "
# From here on, the operators that have rules mean what they mean in a plan's opset.
_OLDEST_UNCONVERTED_OPSET = 18


def read_model(source: str | Path | bytes) -> onnx.ModelProto:
    """Returns a valid, self-contained model."""
    label = "The model" if isinstance(source, bytes) else str(source)
    try:
        size = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
        require(
            size <= MAX_BLOB_BYTES, f"{label} is over 2 GiB, the most that ONNX holds. Use a smaller one."
        )
        model = onnx.load_model_from_string(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        _inline_side_files(model, None if isinstance(source, bytes) else Path(source).parent)
        onnx.checker.check_model(model)
    except OSError as error:
        raise EdgefedError(f"Can't read the model {label}: {error.strerror}. Check the path.") from error
    except EdgefedError:
        raise
    except Exception as error:  # Protobuf and the checker share no narrower base.
        if not isinstance(source, bytes) and Path(source).suffix in (".pt", ".pth", ".ckpt", ".py"):
            raise EdgefedError(
                f"{label} is not an ONNX file. Load the PyTorch module, and save it with "
                'torch.onnx.export(module.train(), (example,), "model.onnx", optimize=False).'
            ) from error
        raise EdgefedError(
            f"{label} is not a valid ONNX file ({first_line(error)}). "
            "Export it again, from torch with dynamo=True."
        ) from error
    return model


def _inline_side_files(model: onnx.ModelProto, folder: Path | None) -> None:
    for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
        name = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        if folder is None:
            raise EdgefedError(f"The model's weights are in the side file {name}. Give the model's path.")
        if not (folder / name).is_file():
            raise EdgefedError(
                f"The model's weights are in the side file {folder / name}, which is missing. "
                "Copy it there, or export with external_data=False."
            )
    if folder is not None:
        external_data_helper.load_external_data_for_model(model, str(folder))


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """A device refuses a model that defines functions, however harmless."""
    try:
        return inliner.inline_local_functions(model, convert_version=True) if model.functions else model
    except RuntimeError as error:
        raise EdgefedError(f"The model's functions are damaged ({first_line(error)}).") from error


def at_plan_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy to compile from. The saved model keeps its own opset and functions."""
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=OPSET
    )
    try:
        model = inline_functions(model)
        return (
            model if opset >= _OLDEST_UNCONVERTED_OPSET else version_converter.convert_version(model, OPSET)
        )
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise EdgefedError(
            f"The model can't be converted from opset {opset} ({first_line(error)}). "
            f"Export it at opset {_OLDEST_UNCONVERTED_OPSET} to {OPSET}."
        ) from error


def data_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs too."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def tensor_content(tensor: onnx.TensorProto) -> NDArray[Any]:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise EdgefedError(f"The model's tensor {tensor.name!r} is damaged. Export it again.") from error


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """With its marks, each named with a leading underscore."""
    values = {attribute.name: _decoded(helper.get_attribute_value(attribute)) for attribute in node.attribute}
    if node.doc_string.startswith(_MARKED):
        try:
            values |= {f"_{k}": int(v) for k, v in json.loads(node.doc_string.removeprefix(_MARKED)).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise EdgefedError(f"The model's {node_label(node)} is damaged. Export it again.") from error
    return values


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def mark(node: onnx.NodeProto, **marks: int) -> None:
    """Records how a node trains, in a place that runtimes ignore and conversions keep."""
    node.doc_string = _MARKED + json.dumps(marks)


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and then whatever its subgraphs read or give."""
    inner = [name for graph in subgraphs(node) for child in graph.node for name in names_read(child)]
    return [*node.input, *(value.name for graph in subgraphs(node) for value in graph.output), *inner]


def needed_nodes(
    graph: onnx.GraphProto, outputs: Iterable[str], given: Collection[str] = ()
) -> list[onnx.NodeProto]:
    """Those that lead to the outputs from the inputs, or from the `given` values."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if any(name and name in needed and name not in given for name in node.output):
            needed.update(names_read(node))
            nodes.append(node)
    return nodes[::-1]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of a subgraph just before the node that holds it."""
    for node in nodes:
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph.node)
        yield node


def stored_tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Initialisers and constants, by the name under which nodes read them."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t
        elif node.op_type == "Constant" and node.attribute[0].HasField("f"):
            yield node.output[0], numpy_helper.from_array(np.array(node.attribute[0].f, np.float32))
        for subgraph in subgraphs(node):
            yield from stored_tensors(subgraph)


def node_label(node: onnx.NodeProto) -> str:
    operator = node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
    return f"{node.name or next(iter(node.output), '')} ({operator})"


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:200]
