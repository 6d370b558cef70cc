"""What the coordinator learns from some devices' updates."""

from dataclasses import dataclass

from edge_agent.core.plan import Weights


@dataclass(frozen=True)
class Average:
    updates: dict[int, Weights]
    """By the local rule's slot. One that too few devices filled is left out."""
    devices: int
    examples: int | None
    loss: float
    loss_margin: float = 0
    """How far noise may have raised the loss."""
    clip: float | None = None
    members: tuple[int, ...] = ()
    """How many devices chose each cluster."""
    weight: float = 1
    """What the sum of the updates was divided by, and so what it counts for beside other sums."""
    version: int = 0
    """The round whose model was trained."""
