"""One segment of a sum of integers, as noise and rings see it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    size: int
    sensitivity: float
    """The most that one protected unit can move the segment, by Euclidean length."""
    largest: float | None
    """A bound on any one value from one device, if there is one."""
    share: float
    """Its part of the round's privacy charge."""
