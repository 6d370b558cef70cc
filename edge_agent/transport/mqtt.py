"""Drives an endpoint over MQTT 3.1.1, with nothing that differs between brokers.

It uses no retained message, will or offline queue. It publishes at QoS 0: a broker may drop what it has
acknowledged, so sessions count and resend for themselves, and a second layer of that only costs time.
"""

import logging
import math
import os
import queue
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge_agent.core.protocol.directions import BrokerAccess, Credential
from edge_agent.core.protocol.topics import EVERYONE, Topics
from edge_agent.core.randomness import jittered, spread_over
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.diagnosis import explain_failure, explain_hang_up, explain_refusal
from edge_agent.transport.endpoint import Addressed, Endpoint
from edge_agent.transport.tls import client_context

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())  # A short command reports `problem` itself.

KEEPALIVE_SECONDS, SETUP_SECONDS = 60, 10
MAX_PACKET_BYTES = 128_000
MAX_WAITING_PACKETS = 4096
"""Beyond this, packets are dropped and sent again later, as if the broker had lost them."""
CROWDED, FAIR_SHARE = 1024, 64
"""Once so many wait, no topic adds more than its share, so a device that floods loses only its own."""
LONGEST_RECONNECT = 60


@dataclass(frozen=True)
class Route:
    """Which topics an endpoint hears, and where its packets go."""

    topics: Topics
    subscriptions: list[str]
    topic_for: Callable[[str], str]
    address_of: Callable[[str], str]

    @classmethod
    def for_device(cls, topics: Topics, address: str) -> "Route":
        return cls(topics, [topics.down(address), topics.down(EVERYONE)], topics.up, lambda _: address)

    @classmethod
    def for_coordinator(cls, topics: Topics) -> "Route":
        return cls(topics, [topics.up("#")], topics.down, topics.sender)


class MqttTransport:
    """Paho's thread only fills a queue. All work happens in the thread that calls `drive`."""

    def __init__(
        self,
        access: BrokerAccess,
        route: Route,
        credential: Credential | None = None,
        *,
        spread: Callable[[], float] = lambda: 1,
    ) -> None:
        """`spread` gives the seconds within which to dial again, when a connection is lost."""
        url = BrokerUrl.parse(access.url)
        self.problem: str | None = f"The broker at {url} hasn't answered."
        """Why there is no connection, or None while there is one."""
        self.failed = False
        """Whether any attempt to connect has failed."""
        self._url, self._route, self._answered = url, route, False
        self._spread, self._shares = spread, Counter[str]()
        self._channels: frozenset[str] = frozenset()
        self._ready_by = math.inf
        self._first_subscription: int | None = None
        self._inbox: queue.SimpleQueue[MQTTMessage | str | None] = queue.SimpleQueue()
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            client_id=f"edgefed-{os.urandom(7).hex()}",
            transport="websockets" if url.uses_websockets else "tcp",
        )
        client.suppress_exceptions = True  # One in a callback would end paho's thread in silence.
        client.on_socket_open = self._on_socket_open
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_connect_fail = lambda *_: self._report(explain_failure(url, sys.exception()))
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_message
        self._draw_delays()
        client.ws_set_options(path=url.path or "/mqtt")
        if url.username:
            client.username_pw_set(url.username, url.password)
        if url.uses_tls:
            client.tls_set_context(client_context(access, credential))

    def __enter__(self) -> Self:
        self._client.connect_async(self._url.host, self._url.port, KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def wake(self) -> None:
        """Has `drive` poll at once. Any thread may call it."""
        self._inbox.put(None)

    def first_outcome(self, *, timeout: float) -> str | None:
        """Waits for the first attempt to connect, and returns its problem."""
        with suppress(queue.Empty):
            while not isinstance(self._inbox.get(timeout=timeout), str):
                pass
        return self.problem

    def drive(self, endpoint: Endpoint, *, until: Callable[[], bool], timeout: float = math.inf) -> None:
        end = time.monotonic() + timeout
        while not until() and (now := time.monotonic()) < end:
            with suppress(queue.Empty):
                wait = min(endpoint.deadline, self._ready_by, end, now + 3600) - now
                self._deliver(endpoint, self._inbox.get(timeout=max(wait, 0)))
                for _ in range(self._inbox.qsize()):
                    self._deliver(endpoint, self._inbox.get())
            self._drop_if_stuck(time.monotonic())
            packets = endpoint.poll(time.monotonic())
            self._listen(endpoint.channels)
            self.publish(packets)

    def publish(self, packets: list[Addressed]) -> None:
        for address, packet in packets:
            self._client.publish(self._route.topic_for(address), packet)

    def _listen(self, channels: frozenset[str]) -> None:
        """A lost connection forgets these, which only means fetching through the session."""
        if wanted := channels - self._channels:
            self._client.subscribe([(self._route.topics.down(channel), 0) for channel in wanted])
        if unwanted := self._channels - channels:
            self._client.unsubscribe([self._route.topics.down(channel) for channel in unwanted])
        self._channels = channels

    def _deliver(self, endpoint: Endpoint, item: MQTTMessage | str | None) -> None:
        if isinstance(item, MQTTMessage):
            endpoint.receive(self._route.address_of(item.topic), bytes(item.payload), time.monotonic())
        elif item == _CONNECTED:
            log.info("Connected to the broker at %s.", self._url)
            endpoint.connected(time.monotonic())
        elif item:
            log.warning("%s", item)

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            self.problem, self.failed = problem, True
            self._inbox.put(problem)

    def _draw_delays(self) -> None:
        """Paho doubles the first up to the second, with no jitter of its own."""
        first, longest = spread_over(self._spread(), os.urandom), jittered(LONGEST_RECONNECT, os.urandom)
        self._client.reconnect_delay_set(first, longest)  # type: ignore[arg-type]

    def _on_socket_open(self, _: Client, __: Any, connection: Any) -> None:
        self._socket = getattr(connection, "_socket", connection)  # Paho wraps the socket of a WebSocket.
        # Left on, Nagle's algorithm adds 40 ms to each of a round's exchanges.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._ready_by = time.monotonic() + SETUP_SECONDS
        self.wake()

    def _drop_if_stuck(self, now: float) -> None:
        """Paho would wait for ever for a subscription that the broker has lost."""
        if now >= self._ready_by:
            self._ready_by = math.inf
            with suppress(OSError):
                if self.problem:
                    self._socket.shutdown(socket.SHUT_RDWR)

    def _on_connect(self, client: Client, _: Any, __: Any, code: ReasonCode, ___: Any) -> None:
        self._answered = True
        if code.is_failure:
            self._report(explain_refusal(self._url, str(code)))
        else:
            _, self._first_subscription = client.subscribe(
                [(topic, 0) for topic in self._route.subscriptions]
            )

    def _on_subscribe(self, _: Client, __: Any, number: int, codes: list[ReasonCode], ___: Any) -> None:
        if number != self._first_subscription:
            return
        self._first_subscription = None
        if codes[0].is_failure:
            self._report(explain_refusal(self._url, "Not allowed to subscribe"))
        else:
            self.problem = None
            self._inbox.put(_CONNECTED)

    def _on_disconnect(self, *_: Any) -> None:
        if self.problem is None:
            self._draw_delays()
            self._report(f"Lost the connection to the broker at {self._url}.")
        elif not self._answered:
            self._report(explain_hang_up(self._url))
        self._answered = False

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        if len(message.payload) <= MAX_PACKET_BYTES and self._has_room(message):
            self._inbox.put(message)

    def _has_room(self, message: MQTTMessage) -> bool:
        if (waiting := self._inbox.qsize()) < CROWDED:
            if waiting < CROWDED // 2:
                self._shares.clear()
            return True
        sender = self._route.address_of(message.topic).partition("/")[0]
        if waiting >= MAX_WAITING_PACKETS or self._shares[sender] >= FAIR_SHARE:
            return False
        self._shares[sender] += 1
        return True


_CONNECTED = "connected"
