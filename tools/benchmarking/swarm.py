"""Thousands of real devices in one thread, each with its own key and its own TLS connection to the broker.

Paho's own loop stops at about 300 clients, so they are driven through one selector.
"""

import math
import os
import resource
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import Self

import click
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.fleet.invitations import make_token
from coordinator.fleet.signatory import Signatory
from coordinator.home import Home
from coordinator.simulation.blueprints import Blueprint
from coordinator.store.store import Store
from edge_agent.core.identity.certificates import InvitationTerms, countersign, endorse
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.directions import Credential
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.topics import Topics
from edge_agent.device.device import Device
from edge_agent.device.workshop import Bench
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import Route
from edge_agent.transport.tls import client_context

PATIENCE_SECONDS = 1800


def allow_many_connections() -> None:
    """A broker that is started afterwards inherits it."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def enrol(home: Home, store: Store, count: int) -> list[bytes]:
    """Straight into the store, with real certificates. Returns the devices' secrets."""
    terms, coordinator = InvitationTerms(count, time.time() + 86_400, ()), home.coordinator_key()
    token = make_token(home.fleet(), home.authority_key(), terms, Policy(), os.urandom)
    secrets, invitation = [os.urandom(KEY_BYTES) for _ in range(count)], SigningKey(token.secret)
    certificates = (
        countersign(
            endorse(SigningKey(secret).public, token.invitation, invitation, token.trust), coordinator
        )
        for secret in secrets
    )
    while batch := list(islice(certificates, 5000)):
        store.devices.admit_all(batch, terms)
    return secrets


class Swarm:
    def __init__(self, home: Home) -> None:
        self._fleet, self._signatory, self._bench = home.fleet(), Signatory.of(home), Bench()
        self._selector = selectors.DefaultSelector()
        self._members: list[_Member] = []
        self._look_at = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self._members:
            member.socket.close()

    def join(self, secrets: Sequence[bytes], folders: Sequence[Path]) -> None:
        """The devices take the data folders in turn."""
        fleet = self._fleet
        for index, secret in enumerate(secrets):
            blueprint = Blueprint(secret, folders[index % len(folders)], fleet.trust, Policy())
            device = Device(blueprint.equip(self._bench), CheckIn("bench", "swarm"), fleet.brokers)
            chain = self._signatory.client_chain(device.id, SigningKey(secret).public)
            client = Client(CallbackAPIVersion.VERSION2, client_id=device.id)
            client.tls_set_context(client_context(fleet.brokers[0], Credential(secret, chain)))
            url = BrokerUrl.parse(fleet.brokers[0].url)
            client.connect(url.host, url.port, keepalive=0)
            member = _Member(device, client, Route.for_device(Topics(fleet.trust.fleet), device.id))
            self._selector.register(member.socket, selectors.EVENT_READ, member)
            self._members.append(member)
            self._step(0)

    def run(self, until: Callable[[], bool], *, every: float = 0.5) -> None:
        end = time.monotonic() + PATIENCE_SECONDS
        while not until():
            if (ask_at := time.monotonic() + every) > end:
                raise click.ClickException("The fleet has stalled.")
            while time.monotonic() < ask_at:
                self._step(0.05)

    def _step(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            key.data.read()
        if (now := time.monotonic()) >= self._look_at:
            self._look_at = now + 0.1
            for member in self._members:
                if member.deadline <= now:
                    member.poll()


class _Member:
    def __init__(self, device: Device, client: Client, route: Route) -> None:
        self._device, self._client, self._route = device, client, route
        self._channels: frozenset[str] = frozenset()
        self.deadline, self.socket = math.inf, client.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.on_message = lambda _, __, message: device.receive(
            device.id, message.payload, time.monotonic()
        )
        client.subscribe([(topic, 0) for topic in route.subscriptions])

    def read(self) -> None:
        while not (failure := self._client.loop_read()) and self.socket.pending():
            pass
        if failure:
            raise click.ClickException(f"A device lost its connection: {failure.name}.")
        self.poll()

    def poll(self) -> None:
        client, topics, packets = self._client, self._route.topics, self._device.poll(time.monotonic())
        for channel in self._device.channels - self._channels:
            client.subscribe(topics.down(channel))
        for channel in self._channels - self._device.channels:
            client.unsubscribe(topics.down(channel))
        for address, packet in packets:
            client.publish(self._route.topic_for(address), packet)
        while client.want_write() and not client.loop_write():
            pass
        self._channels, self.deadline = self._device.channels, self._device.deadline
