"""Joins a coordinator and devices in memory, on a clock that jumps ahead whenever all are waiting."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.transport.endpoint import Addressed, Endpoint


class Crowd(Protocol):
    """Some devices, in this process or spread over others."""

    deadline: float

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        """Delivers `packets`, and returns what the devices send."""


class LocalCrowd:
    def __init__(self, devices: Mapping[str, Endpoint]) -> None:
        self._devices = devices
        self._deadlines = dict.fromkeys(devices, -math.inf)
        self.deadline = -math.inf

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        due = {address for address, deadline in self._deadlines.items() if deadline <= now}
        for address, packet in packets:
            for recipient in self._recipients(address):
                self._devices[recipient].receive(recipient, packet, now)
                due.add(recipient)
        sent = []
        for address in sorted(due & self._devices.keys()):
            device = self._devices[address]
            sent += device.poll(now)
            self._deadlines[address] = device.deadline
        self.deadline = min(
            (self._deadlines.get(address, now) for address in self._devices), default=math.inf
        )
        return sent

    def _recipients(self, address: str) -> Iterable[str]:
        if address in self._devices:
            return [address]
        return [
            name
            for name, device in self._devices.items()
            if address == EVERYONE or address in device.channels
        ]


class MemoryNetwork:
    def __init__(self, coordinator: Endpoint, crowd: Crowd) -> None:
        self.coordinator, self.crowd = coordinator, crowd
        self.now = 0.0
        self._down: list[Addressed] = []

    def run(self, *, until: Callable[[], bool]) -> None:
        while not until():
            for address, packet in sorted(self.crowd.step(self._down, self.now), key=lambda sent: sent[0]):
                self.coordinator.receive(address, packet, self.now)
            self._down = self.coordinator.poll(self.now)
            if not self._down:
                self.now = max(self.now, min(self.coordinator.deadline, self.crowd.deadline))
