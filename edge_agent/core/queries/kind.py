"""What every kind of query provides, and the values that pass through it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.queries.bounding import Bound, Floats, Integers, Measure
from edge_agent.core.queries.findings import Finding, Total, noise_ceiling
from edge_agent.core.queries.query import Query
from edge_agent.core.randomness import Entropy

__all__ = ["Answer", "Floats", "Integers", "Kind", "Matches", "Measure", "Stage", "Totals"]

Answer = dict[str, Integers]
Totals = Mapping[str, Total]

# Devices size their noise for dropouts and colluders, so full attendance gives more than the minimum.
NOISE_SURPLUS = 1.25


@dataclass(frozen=True, kw_only=True)
class Stage:
    query: Query
    noised: bool
    asked_at: float
    seed: bytes
    index: int = 0
    live: tuple[int, ...] = ()
    """What earlier stages found worth a closer look, in the kind's own terms."""
    strings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Matches:
    """A block's rows that passed every filter: their group, and their cell in each measured column."""

    groups: NDArray[np.intp]
    cells: tuple[NDArray[Any], ...]


class Kind(ABC):
    """`tally` runs on a device. `advance` and `conclude` run on the coordinator, and see only totals."""

    stages = 1

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.query = stage.query
        self.groups = stage.query.group_count
        is_capped = stage.noised and stage.query.unit == "device"
        self.bound = Bound(stage.noised, stage.query.max_rows if is_capped else None)

    @abstractmethod
    def measures(self) -> dict[str, Measure]: ...

    @abstractmethod
    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer: ...

    @abstractmethod
    def conclude(self, totals: Totals, group: int) -> Finding: ...

    @abstractmethod
    def subject(self) -> str:
        """What is counted, in words."""

    def advance(self, totals: Totals) -> Stage | None:
        return None

    def is_valid(self) -> bool:
        """Whether the stage is one that an honest coordinator could have reached."""
        return not self.stage.live and not self.stage.strings

    def devices_needed(self, deviation: float) -> float:
        """`deviation` is that of the noise on a count that takes a whole stage's budget, in devices."""
        first = next(iter(self.measures().values()))
        return noise_ceiling(deviation / math.sqrt(first.share), first.size)
