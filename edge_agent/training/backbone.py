"""Runs the frozen front of a model, and keeps its features for as long as the data stays the same."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.interface import Port, feed_for, filled_up, join_rows
from edge_agent.core.plan import KEPT_FEATURE_BYTES, Backbone
from edge_agent.training.examples import Features, Rows
from edge_agent.training.runtime import Session

# The features of the chosen rows, as a plan's graphs take them.
Source = Callable[[Rows], NDArray[Any]]


class FeatureExtractor:
    def __init__(self, backbone: Backbone, inputs: Sequence[Port], threads: int) -> None:
        self._backbone, self._inputs = backbone, inputs
        self._session = Session(backbone.graph, threads=threads)
        self._kept: dict[bytes, NDArray[Any]] = {}

    def source(self, features: Features, checkpoint: Callable[[], None], *, keep: bool) -> Source:
        """Features too many to keep are worked out again each time that they are needed."""
        if not keep or 4 * len(features) * self._backbone.width > KEPT_FEATURE_BYTES:
            return lambda rows: self._extract(features[rows], checkpoint)
        digest = sha256()
        for part in features.slices():
            digest.update(features[part].data)
        if (key := digest.digest()) not in self._kept:
            self._kept.clear()
            kept = np.empty((len(features), self._backbone.width), np.float32)
            for part in features.slices(self._backbone.rows):
                kept[part] = self._extract(features[part], checkpoint)
            self._kept[key] = kept
        return self._kept[key].__getitem__

    def _extract(self, x: NDArray[Any], checkpoint: Callable[[], None]) -> NDArray[Any]:
        size = self._backbone.rows
        extracted = np.empty((len(x), self._backbone.width), np.float32)
        for start in range(0, len(x), size):
            checkpoint()
            rows = x[start : start + size]
            outputs = self._session.run(feed_for(self._inputs, filled_up(rows, size)))
            extracted[start : start + size] = join_rows(outputs)[: len(rows)]
        return extracted
