"""Joins a coordinator and devices in memory, on a clock that jumps ahead whenever all are waiting."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.transport.endpoint import Addressed, Endpoint


class Crowd(Protocol):
    """Some devices, in this process or spread over others."""

    @property
    def deadline(self) -> float: ...

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        """Delivers `packets`, and returns what the devices send."""


class LocalCrowd:
    """A step costs in proportion to the devices that it concerns. `devices` may change: see `wake`."""

    def __init__(self, devices: Mapping[str, Endpoint]) -> None:
        self._devices = devices
        self._alarms: list[tuple[float, str]] = []
        self._deadlines: dict[str, float] = {}
        self._channels: dict[str, frozenset[str]] = {}
        self._listeners: defaultdict[str, set[str]] = defaultdict(set)
        for address in devices:
            self.wake(address)

    @property
    def deadline(self) -> float:
        while self._alarms and self._deadlines.get(self._alarms[0][1]) != self._alarms[0][0]:
            heapq.heappop(self._alarms)
        return self._alarms[0][0] if self._alarms else math.inf

    def wake(self, address: str) -> None:
        """Has a device that is new, or was changed from outside, polled in the next step."""
        self._note(address, -math.inf, self._devices[address].channels)

    def forget(self, address: str) -> None:
        self._note(address, math.inf, frozenset())

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        due = set()
        while self.deadline <= now:
            due.add(address := heapq.heappop(self._alarms)[1])
            del self._deadlines[address]
        for address, packet in packets:
            for recipient in self._recipients(address):
                self._devices[recipient].receive(recipient, packet, now)
                due.add(recipient)
        sent = []
        for address in sorted(due):
            if device := self._devices.get(address):
                sent += device.poll(now)
                self._note(address, device.deadline, device.channels)
        return sent

    def _note(self, address: str, deadline: float, channels: frozenset[str]) -> None:
        if deadline == math.inf:
            self._deadlines.pop(address, None)
        elif self._deadlines.get(address) != deadline:
            self._deadlines[address] = deadline
            heapq.heappush(self._alarms, (deadline, address))
            if len(self._alarms) > 4 * len(self._devices):  # Stale ones pile up while the clock stands still.
                self._alarms = sorted((time, name) for name, time in self._deadlines.items())
        for channel in self._channels.pop(address, ()):
            self._listeners[channel].remove(address)
        for channel in channels:
            self._listeners[channel].add(address)
            self._channels[address] = channels

    def _recipients(self, address: str) -> Iterable[str]:
        if address in self._devices:
            return [address]
        if address == EVERYONE:
            return list(self._devices)
        return sorted(name for name in self._listeners.get(address, ()) if name in self._devices)


class MemoryNetwork:
    def __init__(self, coordinator: Endpoint, crowd: Crowd) -> None:
        self.coordinator, self.crowd = coordinator, crowd
        self.now = 0.0
        self._down: list[Addressed] = []

    def run(self, *, until: Callable[[], bool]) -> None:
        while not until():
            self.step()

    def step(self) -> None:
        for address, packet in sorted(self.crowd.step(self._down, self.now), key=lambda sent: sent[0]):
            self.coordinator.receive(address, packet, self.now)
        self._down = self.coordinator.poll(self.now)
        if not self._down:
            self.now = max(self.now, min(self.coordinator.deadline, self.crowd.deadline))
