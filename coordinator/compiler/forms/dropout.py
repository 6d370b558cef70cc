"""Dropout, from coin flips that the trainer draws, so that a seeded fit repeats exactly."""

import numpy as np

from coordinator.compiler.graph import ABSENT, Node, ShapeError, Value, apply


class Dropouts:
    def __init__(self, training: bool) -> None:
        self._training = training
        self.coins: dict[Value, float] = {}
        """Each new input, with the chance that a flip is 1."""

    def lower(self, node: Node) -> Value:
        x, ratio = node.inputs[0], node.input(1)
        if ratio is not ABSENT and ratio.constant is None:
            raise ShapeError("a Dropout's ratio depends on the data")
        kept = 1 - (0.5 if ratio.constant is None else float(ratio.constant.item()))
        if not self._training or kept >= 1:
            return x
        flips = Value(x.shape, np.dtype(np.uint8))
        self.coins[flips] = max(kept, 0)
        return x * apply("DequantizeLinear", flips, 1 / kept if kept > 0 else 0)
