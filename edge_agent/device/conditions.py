"""What the protocol needs to know about the device's state."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Conditions(Protocol):
    @property
    def blockers(self) -> tuple[str, ...]:
        """The names of the conditions that fail now."""

    def working(self) -> AbstractContextManager[None]:
        """Keeps `blockers` fresh to within a few seconds meanwhile."""

    def checkpoint(self, cancelled: threading.Event) -> None:
        """Holds the calling thread while the device cools, and raises SitOut if work must stop."""

    def require_room(self, *, memory_bytes: int, disk_bytes: int) -> None:
        """Raises SitOut unless that much is free."""


class Always:
    """Conditions that never fail."""

    blockers: tuple[str, ...] = ()

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def checkpoint(self, cancelled: threading.Event) -> None:
        pass

    def require_room(self, *, memory_bytes: int, disk_bytes: int) -> None:
        pass
