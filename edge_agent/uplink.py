"""Keeps a device connected to whichever of its fleet's brokers has the coordinator."""

import time
from collections.abc import Iterator
from dataclasses import replace

from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.topics import Topics
from edge_agent.device.device import Device
from edge_agent.state.home import AgentHome
from edge_agent.transport.mqtt import MqttTransport, Route

FIRST_PATIENCE = 4.0
"""How long a broker gets before the other is tried, during a move. It doubles while neither works."""


class Uplink:
    def __init__(self, home: AgentHome) -> None:
        self.stopping = False
        self._home = home
        self._transport: MqttTransport | None = None
        self._patience = FIRST_PATIENCE

    def wake(self) -> None:
        """Any thread may call it."""
        if transport := self._transport:
            transport.wake()

    def drive(self, device: Device, *, pause_every: float) -> Iterator[None]:
        """Runs until `stopping`, and yields every `pause_every` seconds."""
        route = Route.for_device(Topics(self._home.enrolment().trust.fleet), device.id)
        access, pause_at = device.brokers[0], time.monotonic() + pause_every
        while not self.stopping:
            with MqttTransport(access, route, self._home.credential()) as self._transport:
                try:
                    while self._stay(self._transport, access, device, pause_every):
                        if time.monotonic() >= pause_at:
                            pause_at = time.monotonic() + pause_every
                            yield
                finally:
                    self._transport.publish(device.say_goodbye(time.monotonic()))
            access = next((other for other in device.brokers if other != access), access)

    def _stay(self, transport: MqttTransport, access: BrokerAccess, device: Device, longest: float) -> bool:
        """Drives the device for a while, and returns whether to go on with this broker."""
        known = device.brokers
        timeout = min(self._patience, longest) if len(known) > 1 else longest
        transport.drive(device, until=lambda: self.stopping or device.brokers != known, timeout=timeout)
        if device.brokers != known:
            self._home.save_enrolment(replace(self._home.enrolment(), brokers=device.brokers))
        working = not transport.problem and device.connection.in_touch(time.monotonic())
        self._patience = FIRST_PATIENCE if working else 2 * timeout
        return not self.stopping and access in device.brokers and (working or len(device.brokers) == 1)
