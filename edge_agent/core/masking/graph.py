"""Who masks with whom, and how many must survive for a sum to be revealed.

Up to 128 devices, each masks with every other. Above that they stand on a ring in random order, and each
masks with its nearest neighbours (Bell et al. 2020), so a device's cost grows only with the logarithm.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from edge_agent.core.settings import require

MIN_COHORT = 3
"""With two, each could subtract its own vector from the sum and read the other's."""
MAX_COMPLETE = 128
MAX_COHORT = 100_000
MAX_NEIGHBOURS = 1024

_EXPOSURE, _FAILURE = 2.0**-41, 2.0**-20


@dataclass(frozen=True)
class Assumptions:
    """Shares of a cohort."""

    dropout: float = 0.2
    colluders: float = 0.1

    def __post_init__(self) -> None:
        for key, share in vars(self).items():
            require(0 <= share < 1, f"`{key}` is a share: it must be at least 0 and below 1, not {share}.")

    def fewest_survivors(self, cohort: int) -> int:
        """Unless none may drop out, one always may, or any one device could spoil a small cohort's sum."""
        return max(MIN_COHORT, cohort - max(_share_of(cohort, self.dropout), self.dropout > 0))

    def dishonest(self, cohort: int) -> int:
        return max(1, _share_of(cohort, self.colluders))

    def honest_survivors(self, cohort: int) -> int:
        """Any sum that is revealed holds at least this many vectors that the coordinator doesn't know."""
        return self.fewest_survivors(cohort) - self.dishonest(cohort)


@dataclass(frozen=True)
class Graph:
    size: int
    neighbours: int
    threshold: int
    """How many shares rebuild a secret."""
    fewest_survivors: int

    @property
    def complete(self) -> bool:
        return self.neighbours == self.size - 1

    def around(self, position: int) -> list[int]:
        """A device's own position and its neighbours', in order."""
        if self.complete:
            return list(range(self.size))
        reach = self.neighbours // 2
        return [(position + step) % self.size for step in range(-reach, reach + 1)]

    def holders(self, position: int) -> list[int]:
        """Who holds the shares of a device's secrets. On the complete graph it holds one itself."""
        return [other for other in self.around(position) if self.complete or other != position]


@lru_cache(maxsize=256)
def graph_for(cohort: int, assumed: Assumptions) -> Graph | None:
    """None if no graph is safe: two survivor lists could both be confirmed, or a sum could hide too few."""
    fewest = assumed.fewest_survivors(cohort)
    if not fewest <= cohort <= MAX_COHORT or assumed.honest_survivors(cohort) < 2:
        return None
    if cohort > MAX_COMPLETE and (sparse := sparse_graph(cohort, assumed)):
        return sparse
    unambiguous = 2 * fewest > cohort + assumed.dishonest(cohort)
    return Graph(cohort, cohort - 1, fewest, fewest) if unambiguous and cohort <= MAX_NEIGHBOURS else None


def sparse_graph(cohort: int, assumed: Assumptions) -> Graph | None:
    """The fewest neighbours that are safe even if the coordinator lies about who dropped out."""
    fewest, dishonest = assumed.fewest_survivors(cohort), assumed.dishonest(cohort)
    for neighbours in range(2, min(cohort - 1, MAX_NEIGHBOURS), 2):
        if cohort**2 / 2 * (assumed.dropout + assumed.colluders) ** neighbours >= _EXPOSURE:
            continue  # Colluders and dropouts might cut the ring in two places.
        at_least = accumulate(reversed(_hypergeometric(cohort - 1, dishonest, neighbours)))
        unlikely_colluders = neighbours + 1 - sum(cohort * chance < _EXPOSURE for chance in at_least)
        threshold = math.ceil((neighbours + unlikely_colluders) / 2)
        too_few = sum(_hypergeometric(cohort - 1, fewest - 1, neighbours)[:threshold])
        if threshold <= neighbours and cohort * too_few < _FAILURE:
            return Graph(cohort, neighbours, threshold, fewest)
    return None


def _hypergeometric(population: int, marked: int, drawn: int) -> list[float]:
    """The chance of each number of marked ones among those drawn."""
    all_ways = _log_ways(population, drawn)
    return [
        math.exp(_log_ways(marked, hits) + _log_ways(population - marked, drawn - hits) - all_ways)
        for hits in range(drawn + 1)
    ]


def _log_ways(among: int, chosen: int) -> float:
    if chosen > among:
        return -math.inf
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)


def _share_of(cohort: int, share: float) -> int:
    return math.floor(round(cohort * share, 9))  # 0.29 * 100 is 28.999999999999996.
