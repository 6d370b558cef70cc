"""The real device, behind a slow link and a slow processor, coming and going on the virtual clock."""

import math

from coordinator.simulation.traits import Traits
from coordinator.simulation.virtual_time import Link, Processor
from edge_agent.core.randomness import Entropy, random_integer
from edge_agent.device.device import Device
from edge_agent.transport.endpoint import Addressed, Endpoint

OUTAGE_SECONDS = 60
"""How long a device that drops out stays away."""


class SimulatedDevice(Endpoint):
    def __init__(self, device: Device, processor: Processor, traits: Traits, chance: Entropy) -> None:
        self._device, self._processor, self._traits, self._chance = device, processor, traits, chance
        self._up, self._down = Link(traits.bytes_per_second), Link(traits.bytes_per_second)
        self._present, self._until = False, -math.inf
        self._leaving = self._resting = False
        self._rounds_seen = 0
        self._drops_after_job: float = math.inf

    @property
    def deadline(self) -> float:
        own = self._device.deadline if self._present and not self._resting else math.inf
        return min(own, self._processor.deadline, self._up.deadline, self._down.deadline, self._until)

    @property
    def channels(self) -> frozenset[str]:
        return self._device.channels

    @property
    def gone(self) -> bool:
        return self._leaving and not self._present and self._up.deadline == math.inf

    def leave(self) -> None:
        """For good, once what is on its way to it has arrived."""
        self._leaving = True

    def connected(self, now: float) -> None:
        self._device.connected(now)

    def receive(self, address: str, packet: bytes, now: float) -> None:
        if self._present:
            self._down.put(packet, now)

    def poll(self, now: float) -> list[Addressed]:
        if self._resting and (session := self._device.connection.session):
            session.stream.last_heard = now  # In place of the heartbeats that it has skipped.
        self._processor.advance(now)
        if now >= self._until:
            present, self._until = self._traits.routine.at(now)
            if self._present and not present:
                self._say_goodbye(now)
            self._present = present and not self._leaving
        if self._present:
            self._act(now)
        return [(self._device.id, packet) for packet in self._up.take(now)]

    def _act(self, now: float) -> None:
        device = self._device
        for packet in self._down.take(now):
            device.receive(device.id, packet, now)
        if device.rounds_joined > self._rounds_seen:
            self._rounds_seen, self._drops_after_job = device.rounds_joined, self._draw_dropout()
        self._send(device.poll(now), now)
        if device.round and self._processor.jobs_done >= self._drops_after_job:
            self._drop_out(now)
        session = device.connection.session
        self._resting = bool(device.idle and session and session.stream.deadline == math.inf)
        if self._leaving and self._down.deadline == math.inf:
            self._say_goodbye(now)

    def _draw_dropout(self) -> float:
        """Half of those that drop out do so before their work, and half once they have reported it done."""
        if not self._traits.dropout or (luck := random_integer(self._chance) / 2**64) >= self._traits.dropout:
            return math.inf
        return self._processor.jobs_done + (luck < self._traits.dropout / 2)

    def _drop_out(self, now: float) -> None:
        self._device.say_goodbye(now)  # Unheard.
        self._down.clear()
        self._present, self._until = False, now + OUTAGE_SECONDS

    def _say_goodbye(self, now: float) -> None:
        self._send(self._device.say_goodbye(now), now)
        self._down.clear()
        self._present = False

    def _send(self, packets: list[Addressed], now: float) -> None:
        for _, packet in packets:
            self._up.put(packet, now)
