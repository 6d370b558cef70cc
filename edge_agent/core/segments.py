"""What a device contributes to a training round, as named segments. Each is weighted by its example count."""

import numpy as np

from edge_agent.core.compression.layout import Segments
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.plan import Weights

EXAMPLES = "examples"
LOSS = "loss"
SQUARED_NORMS = "squared_norms"


def update_of(tensor: str) -> str:
    return f"update/{tensor}"


def training_segments(before: Weights, after: Weights, *, examples: int, loss: float) -> Segments:
    """Uses up `after`."""
    updates = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for name, tensor in after.items():
            update = updates[update_of(name)] = tensor.ravel()
            update -= before[name].ravel()
            update *= np.float32(examples)
        squares = np.array(
            [np.einsum("i,i", update, update, dtype=np.float64) for update in updates.values()]
        )
    if not (np.isfinite(squares).all() and np.isfinite(loss)):
        raise SitOut(Reason.UPDATE_NOT_FINITE, "Training diverged: the update holds NaN or infinity.")
    statistics = {EXAMPLES: [float(examples)], LOSS: [examples * loss], SQUARED_NORMS: squares / examples}
    return {name: np.asarray(values) for name, values in statistics.items()} | updates
