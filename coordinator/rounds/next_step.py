"""What has been gathered for a model's next step, which may take the sums of several groups."""

from collections.abc import Iterable
from typing import Any

from coordinator.rounds.effort import Effort
from coordinator.strategies.average import Average
from coordinator.strategies.combining import Combining


class NextStep:
    def __init__(self, combining: Combining) -> None:
        self._combining = combining
        self.effort = Effort()
        self.terms: dict[str, Any] | None = None
        """Its groups must all send the same values, to be compared."""
        self.failures = 0
        """How often its sums were sound, and yet gave no usable model."""
        self.clear()

    def clear(self) -> None:
        self.parts: list[Average] = []
        self.used: set[str] = set()
        """The devices that have had their turn."""
        self.diverged: set[str] = set()

    @property
    def devices(self) -> int:
        return sum(part.devices for part in self.parts)

    @property
    def is_due(self) -> bool:
        return self._combining.is_due(self.devices)

    @property
    def is_possible(self) -> bool:
        """Whether it could be taken without the groups that are missing."""
        return self.devices >= self._combining.fewest

    def add(self, parts: list[Average], devices: Iterable[str]) -> None:
        self.parts += parts
        self.used.update(devices)

    def combine(self, version: int) -> Average:
        """It uses the parts up."""
        parts = self.parts
        self.clear()
        return self._combining.combine(parts, version)
