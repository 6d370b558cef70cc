"""A strategy has three parts: the devices' local rule, the way updates combine, and the server's step."""

from coordinator.strategies.combining import Buffer, Combining, Groups, Singles
from coordinator.strategies.strategy import Strategy

__all__ = ["Buffer", "Combining", "Groups", "Singles", "Strategy"]
