"""A strategy of one's own. Its package offers it in pyproject.toml:

[project.entry-points."edgefed.strategies"]
signs = "own_strategy:Signs"
"""

from dataclasses import dataclass

import numpy as np

from coordinator.strategies import Strategy


@dataclass(frozen=True, kw_only=True)
class Signs(Strategy):
    """Every weight moves by `step`, in the direction of the mean update."""

    step: float = 0.001

    def move(self, update, memory):
        return self.step * np.sign(update)
