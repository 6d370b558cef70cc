"""Normalisation layers, each with its whole gradient in a few passes over the activations."""

from functools import partial
from math import prod

import numpy as np
from onnx import TensorProto

from coordinator.compiler.forms.layout import ByPosition, Layout, layout_of
from coordinator.compiler.gradients.rule import ANY, with_gradient
from coordinator.compiler.graph import (
    ABSENT,
    FLOAT,
    Node,
    ShapeError,
    Value,
    apply,
    constant,
    expand,
    indicator,
    integers,
    make_node,
    reshape,
)
from coordinator.compiler.lowering.layers import fixed_batch_normalization
from coordinator.compiler.lowering.lowering import Lowering


class BatchNorms:
    """The statistics leave out the rows that only fill a short batch."""

    def __init__(self, rows: int, training: bool) -> None:
        self._training = training
        self.row_shares = Value((rows, 1))
        self.statistics: dict[Value, Value] = {}

    def lower(self, node: Node) -> Value:
        if not self._training:
            return fixed_batch_normalization(node)
        source, scale, bias = node.inputs[:3]
        layout, positions = layout_of(source) or ByPosition.of(source), prod(source.shape[2:])
        x, shares = layout.enter(source), self._shares(layout.examples) / positions
        mean = layout.totals(x, shares)
        centred = x - layout.spread(mean, positions)
        variance = layout.totals(centred * centred, shares)
        self._measure(node, mean, variance, shares)
        deviation = apply("Sqrt", variance + node.get("epsilon", 1e-5))
        y, saved = layout.affine(centred, scale / deviation, bias), [centred, scale, deviation, shares]
        y = with_gradient(y, partial(_batch_norm_gradient, layout, positions), [x, scale, bias], saved)
        return layout.leave(y, source.shape)

    def _shares(self, examples: int) -> Value:
        """A layer may see several rows for each example, one after another."""
        rows = self.row_shares.shape[0]
        if examples % rows:
            raise ShapeError("a BatchNorm in training mode doesn't have the batch as its first axis")
        each = examples // rows
        return (
            self.row_shares if each == 1 else reshape(expand(self.row_shares / each, (rows, each)), (-1, 1))
        )

    def _measure(self, node: Node, mean: Value, variance: Value, shares: Value) -> None:
        """As torch does, with the unbiased variance. A single value, which torch refuses, changes nothing."""
        share = apply("ReduceMax", shares, keepdims=0)
        pace = indicator("Less", share, 1.0) * (1 - node.get("momentum", 0.9))
        unbiased = pace / apply("Max", 1.0 - share, 0.5)
        for statistic, measured in zip(node.inputs[3:], (mean * pace, variance * unbiased), strict=True):
            kept = self.statistics.get(statistic, statistic) * (1.0 - pace)
            self.statistics[statistic] = kept + reshape(measured, statistic.shape)


def _batch_norm_gradient(layout: Layout, positions: int, upstream: Value, index: int, *saved: Value) -> Value:
    centred, scale, deviation, shares = saved
    of_bias, of_scale = layout.totals(upstream), layout.totals(upstream * centred) / deviation
    if index:
        return reshape(of_scale if index == 1 else of_bias, (-1,))
    through_statistics = layout.affine(centred, of_scale / deviation, of_bias, shares)
    return (upstream - through_statistics) * layout.spread(scale / deviation, positions)


def _layer_normalization(node: Node) -> Value:
    source, scale, bias = (node.input(index) for index in range(3))
    shape = source.shape[node.get("axis", -1) :]
    x = reshape(source, (-1, prod(shape)))
    attributes = {"epsilon": node.get("epsilon", 1e-5)}
    ones = constant(np.ones(x.shape[1]), FLOAT)
    standard, _, inverse = make_node("LayerNormalization", [x, ones], attributes, 3).outputs
    y = with_gradient(standard, _standardizing_gradient, [x], [standard, inverse])
    if any(value is not ABSENT and value.size != x.shape[1] for value in (scale, bias)):
        y = reshape(y, source.shape) * scale
        return y if bias is ABSENT else y + bias
    if scale.constant is None or (scale.constant != 1).any():
        y *= reshape(scale, (-1,))
    return reshape(y if bias is ABSENT else y + reshape(bias, (-1,)), source.shape)


def _standardizing_gradient(upstream: Value, _: int, standard: Value, inverse: Value) -> Value:
    mean, slope = (apply("ReduceMean", v, integers([1])) for v in (upstream, upstream * standard))
    return (upstream - mean - standard * slope) * inverse


FORMS = {
    "LayerNormalization": Lowering(
        _layer_normalization, {"axis": ANY, "epsilon": ANY, "stash_type": [TensorProto.FLOAT]}
    )
}
