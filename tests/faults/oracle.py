"""The three strategies in plain numpy, for a linear model with its bias as a last column."""

import numpy as np


class Oracle:
    def __init__(self, stage):
        self._problem, self._strategy = stage.problem, stage.scenario.strategy
        self._models = [np.pad(stage.problem.start.astype(float), ((0, 0), (0, 1)))]

    @property
    def version(self):
        return len(self._models) - 1

    def step(self, groups):
        """Each group is the version that it trained, and its devices' numbers."""
        updates, rows = zip(*(self._update(*group) for group in groups), strict=True)
        if self._strategy == "median_of_means":
            change = np.median(updates, axis=0)
        else:
            stale = [(1 + self.version - base) ** -0.5 for base, _ in groups]
            change = np.tensordot(np.multiply(rows, stale), updates, 1) / sum(rows)
        self._models.append(self._models[-1] + change)

    def matches(self, weights):
        return np.allclose(np.column_stack([weights["weight"], weights["bias"]]), self._models[-1], atol=1e-5)

    def _update(self, base, devices):
        x, y = (np.concatenate([self._problem.examples[each][part] for each in devices]) for part in (0, 1))
        x = np.pad(x, ((0, 0), (0, 1)), constant_values=1)
        error = x @ self._models[base].T - y
        return -self._problem.rate * 2 * error.T @ x / error.size, len(x)
