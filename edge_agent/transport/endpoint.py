"""What a transport drives. The device and the coordinator are both endpoints, and neither opens a socket."""

from typing import Protocol

Addressed = tuple[str, bytes]
"""A packet, with the address of the device that it is from or for."""


class Endpoint(Protocol):
    """`now` is in seconds, on a clock that never goes back."""

    @property
    def deadline(self) -> float:
        """When `poll` is next due if nothing arrives."""

    @property
    def channels(self) -> frozenset[str]:
        """Addresses shared with other devices, which it wants to hear for the moment."""
        return frozenset()

    def connected(self, now: float) -> None:
        """The path to the other side has opened, or opened again."""

    def receive(self, address: str, packet: bytes, now: float) -> None:
        """Takes any bytes at all without raising."""

    def poll(self, now: float) -> list[Addressed]:
        """Acts on what arrived and on the time, and returns what to send."""
