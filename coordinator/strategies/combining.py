"""The ways that updates combine into one step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import ClassVar

import numpy as np

from coordinator.strategies.average import Average
from edge_agent.core.compression.hadamard import Floats
from edge_agent.core.learning.lesson import blend

Rule = Callable[[Floats], Floats]
"""From a matrix with a row for each update to the one update to apply."""


@dataclass(frozen=True)
class Combining:
    """This one is the mean of a round, from one sum."""

    is_sum: ClassVar[bool] = True
    """Whether a step is linear in the updates, which the accounting for noise assumes."""

    @property
    def group(self) -> int | None:
        """The devices in each sum, if a step takes several sums."""
        return None

    @property
    def fewest(self) -> int:
        """The devices that a step can't do without."""
        return 1

    def wants_more(self, *, working: int, waiting: int) -> bool:
        """Takes the number of sums that are under way, and of those that wait for a step."""
        return not working

    def is_due(self, devices: int) -> bool:
        return True

    def combine(self, parts: Sequence[Average], version: int) -> Average:
        (whole,) = parts
        return whole


@dataclass(frozen=True)
class Singles(Combining):
    """A rule over each device's own update. All count alike, since a device can claim any example count."""

    is_sum = False

    rule: Rule
    needs: int = 3

    @property
    def fewest(self) -> int:
        return self.needs

    def combine(self, parts: Sequence[Average], version: int) -> Average:
        return _by_rule(self.rule, parts)


@dataclass(frozen=True)
class Groups(Combining):
    """A rule over the means of `count` masked groups, which all train the same model."""

    is_sum = False

    rule: Rule
    size: int
    count: int

    @property
    def group(self) -> int:
        return self.size

    @property
    def fewest(self) -> int:
        return 3 * self.size

    def wants_more(self, *, working: int, waiting: int) -> bool:
        return working + waiting < self.count

    def is_due(self, devices: int) -> bool:
        return devices >= self.count * self.size

    def combine(self, parts: Sequence[Average], version: int) -> Average:
        return _by_rule(self.rule, parts)


@dataclass(frozen=True)
class Buffer(Combining):
    """`count` masked groups train at all times, each from the model of the moment that it began.

    A step is taken when the updates of `devices` have come, each discounted by the steps that it missed.
    """

    size: int
    count: int
    devices: int
    discount: Callable[[int], float]

    @property
    def group(self) -> int:
        return self.size

    def wants_more(self, *, working: int, waiting: int) -> bool:
        return working < self.count

    def is_due(self, devices: int) -> bool:
        return devices >= self.devices

    def combine(self, parts: Sequence[Average], version: int) -> Average:
        total = sum(part.weight for part in parts)
        shares = (part.weight / total * self.discount(version - part.version) for part in parts)
        update = blend(*zip(shares, (part.updates[0] for part in parts), strict=True))
        loss = fmean([part.loss for part in parts], [part.examples or part.devices for part in parts])
        return replace(_totals(parts), updates={0: update}, loss=loss)


def _by_rule(rule: Rule, parts: Sequence[Average]) -> Average:
    shapes = {name: tensor.shape for name, tensor in parts[0].updates[0].items()}
    sizes = [math.prod(shape) for shape in shapes.values()]
    matrix = np.empty((len(parts), sum(sizes)), np.float32)
    for row, part in zip(matrix, parts, strict=True):
        np.concatenate([tensor.ravel() for tensor in part.updates[0].values()], out=row)
    with np.errstate(over="ignore", invalid="ignore"):
        pieces = np.split(np.asarray(rule(matrix), np.float32), np.cumsum(sizes)[:-1])
    update = {name: piece.reshape(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}
    return replace(_totals(parts), updates={0: update}, loss=median(part.loss for part in parts))


def _totals(parts: Sequence[Average]) -> Average:
    return replace(
        parts[-1],
        devices=sum(part.devices for part in parts),
        examples=sum(part.examples or 0 for part in parts) or None,
        version=max(part.version for part in parts),
    )
