"""Keeps a device connected to whichever of its fleet's brokers has the coordinator."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.topics import Topics
from edge_agent.device.device import Device
from edge_agent.state.home import AgentHome
from edge_agent.transport.mqtt import MqttTransport, Route

log = logging.getLogger(__name__)

FIRST_PATIENCE = 4.0
"""How long a broker gets before another is tried, during a move. It doubles while none works."""


class Uplink:
    def __init__(self, home: AgentHome) -> None:
        self.stopping = False
        self._home = home
        self._transport: MqttTransport | None = None
        self._patience = FIRST_PATIENCE
        self._candidates = home.enrolment().brokers
        """Those that the coordinator named, and the last that worked, so that a bad move can be undone."""

    def wake(self) -> None:
        """Any thread may call it."""
        if transport := self._transport:
            transport.wake()

    def drive(self, device: Device, *, pause_every: float) -> Iterator[None]:
        """Runs until `stopping`, and yields every `pause_every` seconds."""
        route = Route.for_device(Topics(self._home.enrolment().trust.fleet), device.id)
        access, pause_at = self._candidates[0], time.monotonic() + pause_every
        while not self.stopping:
            with MqttTransport(
                access, route, self._home.credential(), spread=lambda: device.spread
            ) as self._transport:
                try:
                    while self._stay(self._transport, access, device, pause_every):
                        if time.monotonic() >= pause_at:
                            pause_at = time.monotonic() + pause_every
                            yield
                finally:
                    self._transport.publish(device.say_goodbye(time.monotonic()))
            access = self._candidates[(self._candidates.index(access) + 1) % len(self._candidates)]

    def _stay(self, transport: MqttTransport, access: BrokerAccess, device: Device, longest: float) -> bool:
        """Drives the device for a while, and returns whether to go on with this broker."""
        named = device.brokers
        timeout = min(self._patience, longest) if len(self._candidates) > 1 else longest
        transport.drive(device, until=lambda: self.stopping or device.brokers != named, timeout=timeout)
        working = not transport.problem and device.connection.in_touch(time.monotonic())
        if working or device.brokers != named:
            self._remember(tuple(dict.fromkeys([*device.brokers, access])))
        self._patience = FIRST_PATIENCE if working else 2 * timeout
        sent_away = device.brokers != named and access not in device.brokers
        return not self.stopping and not sent_away and (working or len(self._candidates) == 1)

    def _remember(self, candidates: tuple[BrokerAccess, ...]) -> None:
        if candidates != self._candidates:
            self._candidates = candidates
            try:
                self._home.save_enrolment(replace(self._home.enrolment(), brokers=candidates))
            except OSError as error:
                log.warning(
                    "The fleet's new address can't be saved, and is lost if the agent stops: %s", error
                )
