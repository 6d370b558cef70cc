"""LoRA (Hu et al. 2021) for any model: a frozen weight W acts as W + AB, and only B is trained.

With A fixed, the mean of several B gives exactly the mean of their updates. A follows from the weight's name,
so it never travels or is stored.
"""

from collections.abc import Collection, Mapping
from hashlib import shake_128
from math import prod, sqrt
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from coordinator.compiler.graph import Shape, Value, apply, constant, reshape
from coordinator.compiler.model_file import attributes_of, tensor_content
from edge_agent.core.plan import Weights

SUFFIX = ".lora_b"

# Attention may cut one stored matrix into its queries', keys' and values'.
_PASSING_ON = ("Identity", "SequenceAt", "Slice", "Split", "SplitToSequence", "Transpose")


def new_adapters(graph: onnx.GraphProto, weights: Weights, rank: int) -> dict[str, Weights]:
    """For each of these weights that is a layer's matrix, its B by name. One too narrow has none."""
    adapters: dict[str, Weights] = {}
    for name, outputs_first in _matrices(graph, weights).items():
        rows, columns = _as_matrix(weights[name].shape)
        shape = (rows, rank) if outputs_first else (rank, columns)
        adapters[name] = {name + SUFFIX: np.zeros(shape, np.float32)} if rank < min(rows, columns) else {}
    return adapters


def in_file(graph: onnx.GraphProto, names: Collection[str]) -> list[str]:
    """The stored tensors that these weights change. A model's own may be named like an adapter."""
    stored = {tensor.name for tensor in graph.initializer}
    return [name if name in stored else name.removesuffix(SUFFIX) for name in names]


def adapted(graph: onnx.GraphProto, weights: Mapping[str, Value]) -> dict[str, Value]:
    """The weights by the names that the graph reads, each adapter joined to its frozen weight."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    values = {}
    for name, value in weights.items():
        if name in stored:
            values[name] = value
            continue
        base = tensor_content(stored[name := name.removesuffix(SUFFIX)])
        a = constant(_fixed_factor(name, base.shape, value.shape))
        factors = (value, a) if _comes_first(base.shape, value.shape) else (a, value)
        values[name] = constant(base) + reshape(apply("Gemm", *factors), base.shape)
    return values


def merged(graph: onnx.GraphProto, weights: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The weights by the names in the file, each adapter added into its own."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    values = {}
    for name, b in weights.items():
        if name in stored or name.removesuffix(SUFFIX) not in stored:
            values[name] = b
            continue
        base = tensor_content(stored[name := name.removesuffix(SUFFIX)])
        a = _fixed_factor(name, base.shape, b.shape)
        values[name] = base + (b @ a if _comes_first(base.shape, b.shape) else a @ b).reshape(base.shape)
    return values


def _fixed_factor(name: str, weight: Shape, trained: Shape) -> NDArray[np.float32]:
    """Random signs from a hash, which no release of numpy changes, scaled to keep an input's magnitude."""
    rows, columns = _as_matrix(weight)
    shape = (trained[1], columns) if _comes_first(weight, trained) else (rows, trained[0])
    bits = np.frombuffer(shake_128(name.encode()).digest(prod(shape)), np.uint8) & 1
    return np.asarray((bits.reshape(shape) * 2.0 - 1) / sqrt(max(shape)), np.float32)


def _comes_first(weight: Shape, trained: Shape) -> bool:
    return trained[0] == weight[0]


def _as_matrix(shape: Shape) -> tuple[int, int]:
    return shape[0], prod(shape[1:])


def _matrices(graph: onnx.GraphProto, names: Collection[str]) -> dict[str, bool]:
    """The weights of dense layers and convolutions, each with whether its first axis is the outputs'.

    One that is also an embedding's table is left out.
    """
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer if tensor.name in names}
    origins = {name: (name, False) for name, rank in ranks.items() if rank >= 2}
    found, tables = {}, set()
    for node in graph.node:
        for index, (name, flipped) in [(i, origins[n]) for i, n in enumerate(node.input) if n in origins]:
            if node.op_type in _PASSING_ON and ranks[name] == 2:
                origins |= dict.fromkeys(node.output, (name, flipped != (node.op_type == "Transpose")))
            elif node.op_type == "Gather":
                tables.add(name)
            elif node.op_type in ("Gemm", "MatMul") and index < 2 and ranks[name] == 2:
                flipped ^= bool(attributes_of(node).get(("transA", "transB")[index]))
                found[name] = flipped == (index == 1)
            elif node.op_type in ("Conv", "ConvTranspose") and index == 1:
                found[name] = node.op_type == "Conv"
    return {name: first for name, first in found.items() if name not in tables}
