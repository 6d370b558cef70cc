"""The fixed memory that a plan's graphs read and write."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_agent.core import plan as names
from edge_agent.core.interface import filled_up
from edge_agent.core.plan import Coins, Plan, numbered

_CACHE_LINE = 64
_COIN_SIDES = 1 << 16


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """numpy aligns to 16 bytes, which leaves wide vector loads straddling cache lines."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


class State:
    """A step reads one side and writes the other, so weights never pass through Python."""

    def __init__(self, plan: Plan, *, in_place: Sequence[int] = ()) -> None:
        first = [aligned_zeros(shape) for shape in plan.state_shapes]
        second = [a if index in in_place else aligned_zeros(a.shape) for index, a in enumerate(first)]
        self.sides, self.side = (first, second), 0
        self._names = [*plan.shapes, *plan.local_shapes]

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        """The shared and the local ones, not copied."""
        return dict(zip(self._names, self.sides[self.side], strict=False))

    def reset_optimizer(self) -> None:
        for buffer in self.sides[self.side][len(self._names) :]:
            buffer.fill(0)


class Batch:
    """Always `size` rows. A short batch is filled up with rows that have no weight in the loss."""

    def __init__(self, plan: Plan, size: int, coins: Sequence[Coins] = ()) -> None:
        self.size, self._scoring = size, plan.scoring
        width = prod(plan.scoring.target_shape)
        self._features = aligned_zeros((size, *plan.feature_shape))
        self._targets = aligned_zeros((size, width), plan.scoring.target_type)
        self._row_shares = aligned_zeros((size, 1))
        self._target_weights = aligned_zeros((size, width if plan.scoring.weighs_targets else 1))
        self._coins = [(aligned_zeros(each.shape, np.uint8), each.chance) for each in coins]
        self._weighed_for = (0, 0)

    @property
    def inputs(self) -> dict[str, NDArray[Any]]:
        return {
            names.FEATURES: self._features,
            names.TARGETS: self._targets,
            names.ROW_SHARES: self._row_shares,
            names.TARGET_WEIGHTS: self._target_weights,
        } | numbered("coins", (flips for flips, _ in self._coins))

    def load_features(self, features: NDArray[Any]) -> None:
        self._features[...] = filled_up(features, self.size)

    def load_targets(self, targets: NDArray[Any], part: slice = slice(None)) -> None:
        """Loads a part of a step's targets, each with its weight in the whole step's loss."""
        chosen = targets[part]
        count = len(chosen)
        if self._weighed_for != (count, len(targets)):
            self._weighed_for = (count, len(targets))
            self._row_shares[:count], self._row_shares[count:] = 1 / count, 0
            self._target_weights[:count], self._target_weights[count:] = 1 / len(targets), 0
        if self._scoring.weighs_targets:
            self._target_weights[:count] = self._scoring.target_weights(targets)[part]
            chosen = chosen * self._scoring.counted(chosen)
        self._targets[...] = filled_up(chosen, self.size)

    def flip_coins(self, random: "np.random.Generator") -> None:
        """Sixteen raw bits decide each, which is several times quicker than drawing floats."""
        for flips, chance in self._coins:
            draws = random.bit_generator.random_raw(-(-flips.size // 4)).view(np.uint16)[: flips.size]
            np.less(
                draws, min(round(chance * _COIN_SIDES), _COIN_SIDES - 1), out=flips.reshape(-1).view(bool)
            )
