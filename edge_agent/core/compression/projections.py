"""Which part of an update travels. A projection is chosen before training, and each has its way back.

`tensors` are places in the plan's order. Their updates are laid end to end to form one segment.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.randomness import seeded
from edge_agent.core.records import tag_union
from edge_agent.core.settings import require


@dataclass(frozen=True)
class Whole:
    tensors: tuple[int, ...]

    def length(self, size: int) -> int:
        return size

    def apply(self, update: Floats) -> Floats:
        return update

    def lift(self, values: Floats, size: int) -> Floats:
        return values


@dataclass(frozen=True)
class Subsample:
    """Each tensor is cut into runs, and one random value of each travels, the same on every device."""

    tensors: tuple[int, ...]
    sizes: tuple[int, ...]
    counts: tuple[int, ...]
    seed: bytes

    def length(self, size: int) -> int:
        return sum(self.counts)

    def apply(self, update: Floats) -> Floats:
        return update[self._choice(update.size)[0]]

    def lift(self, values: Floats, size: int) -> Floats:
        """Each value stands for its whole run, which leaves no bias."""
        places, run_lengths = self._choice(size)
        update = np.zeros(size, np.float32)
        update[places] = values * run_lengths
        return update

    def _choice(self, size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        parts = list(zip(self.sizes, self.counts, strict=True))
        require(
            sum(self.sizes) == size and all(0 < count <= whole for whole, count in parts),
            "a sample that doesn't fit",
        )
        run_lengths = np.concatenate(
            [np.diff(np.arange(count + 1, dtype=np.int64) * whole // count) for whole, count in parts]
        )
        draws = np.frombuffer(seeded(self.seed)(4 * len(run_lengths)), "<u4")
        return np.cumsum(run_lengths) - run_lengths + (draws * run_lengths >> 32), run_lengths


@dataclass(frozen=True)
class LowRank:
    """A matrix seen through a shared basis on each side. The bases are float16, with orthonormal columns."""

    tensors: tuple[int, ...]
    rank: int
    left: bytes
    right: bytes

    def length(self, size: int) -> int:
        return (len(self.left) + len(self.right)) // 2

    def apply(self, update: Floats) -> Floats:
        left, right = self.bases()
        matrix = update.reshape(len(left), len(right))
        return np.concatenate([matrix @ right, matrix.T @ left]).ravel()

    def lift(self, values: Floats, size: int) -> Floats:
        """All that either basis saw, with what both saw counted once."""
        left, right = self.bases()
        through_right, through_left = self.views(values)
        unseen_by_left = through_right - left @ (left.T @ through_right)
        return (left @ through_left.T + unseen_by_left @ right.T).ravel()

    def bases(self) -> list[Floats]:
        return [
            np.frombuffer(side, "<f2").astype(np.float32).reshape(-1, self.rank)
            for side in (self.left, self.right)
        ]

    def views(self, values: Floats) -> list[Floats]:
        return np.split(values.reshape(-1, self.rank), [len(self.left) // 2 // self.rank])


@dataclass(frozen=True)
class TopK(Whole):
    """Each device keeps its own largest values, and carries the rest over to its next round."""

    count: int

    def apply(self, update: Floats) -> Floats:
        places = largest(update, self.count)
        kept = np.zeros_like(update)
        kept[places] = update[places]
        return kept


def largest(values: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """The places of the `count` largest. Zeros are set apart, since so many ties slow numpy tenfold."""
    places = np.flatnonzero(values != 0)
    if len(places) <= count:
        return np.concatenate([places, np.flatnonzero(values == 0)[: count - len(places)]])
    return places[np.argpartition(np.abs(values[places]), -count)[-count:]]


Projection = Whole | Subsample | LowRank | TopK
tag_union(Projection)
