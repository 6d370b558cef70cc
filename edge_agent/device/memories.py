"""What a device has learnt for itself in a task, and carries from round to round."""

import math
from collections.abc import Callable

import numpy as np

from edge_agent.core.plan import Weights
from edge_agent.state.keepsakes import Keepsakes

WILD_LOSS = 10
"""A loss this many times the device's highest so far means a wrecked model, of which nothing is kept."""


class Memories:
    """They go by task name and dataset, so a task that is submitted again finds them, if they fit."""

    def __init__(self, keepsakes: Keepsakes, name: str, on_reset: Callable[[str], None]) -> None:
        self._keepsakes, self._name, self._on_reset = keepsakes, name, on_reset
        self._worst_loss = 0.0

    def note_loss(self, loss: float) -> None:
        self._worst_loss = max(self._worst_loss, abs(loss) if math.isfinite(loss) else math.inf)

    def recall(self, what: str, like: Weights, lineage: str = "") -> Weights | None:
        if not (arrays := self._keepsakes.get(self._name, what)) or arrays[0].item() != lineage:
            return None
        _, _, names, *tensors = arrays
        kept = dict(zip(names.tolist(), tensors, strict=True))
        if _shapes(kept) != _shapes(like):
            self._keepsakes.put(self._name, what, [])
            self._on_reset(f"The model has changed, so this device starts afresh with its {what}.")
            return None
        return kept

    def keep(self, what: str, weights: Weights, lineage: str = "") -> None:
        earlier = self._keepsakes.get(self._name, what)
        highest = (float(earlier[1]) if earlier else 0) or self._worst_loss
        if self._worst_loss <= WILD_LOSS * highest < math.inf and all(
            np.isfinite(each).all() for each in weights.values()
        ):
            header = [np.array(lineage), np.array(max(highest, self._worst_loss)), np.array(list(weights))]
            self._keepsakes.put(self._name, what, [*header, *weights.values()])
        elif earlier:  # If the data itself has changed that much, a few rounds catch up with it.
            self._keepsakes.put(self._name, what, [earlier[0], np.array(2 * highest), *earlier[2:]])


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in weights.items()}
