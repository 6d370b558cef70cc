"""The embedded broker reads a device no faster than its limit. The limit's own clock is a fake one."""

import asyncio
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from coordinator.fleet import broker_limits
from coordinator.fleet.broker import EmbeddedBroker
from coordinator.fleet.broker_limits import BURST_SECONDS, PACKETS_PER_SECOND
from coordinator.fleet.signatory import Signatory
from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.simulation.processes import free_port
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.topics import COORDINATOR, Topics
from edge_agent.core.randomness import seeded
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.tls import client_context

BURST = BURST_SECONDS * PACKETS_PER_SECOND
DEVICE, OTHER_DEVICE = "0" * 16, "1" * 16
PUBLISH, PING, PONG = b"\x30\x07\x00\x01abody", b"\xc0\x00", b"\xd0\x00"


class Clock:
    """It moves only when the limit waits, or a test moves it."""

    now, waited = 1000.0, 0.0

    def monotonic(self):
        return self.now

    async def sleep(self, seconds):
        self.now += seconds
        self.waited += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(broker_limits, "time", clock := Clock())
    patched = SimpleNamespace(sleep=clock.sleep, get_running_loop=asyncio.get_running_loop)
    monkeypatch.setattr(broker_limits, "asyncio", patched)
    return clock


@pytest.fixture
def connect(tmp_path, clock):
    """Gives sockets that a broker under TLS has accepted."""
    home, port = Home(tmp_path), free_port()
    home.create(choose_broker(), seeded(bytes(32)))
    url, root, signatory = f"mqtts://127.0.0.1:{port}", home.fleet().root, Signatory.of(home)
    with ExitStack() as stack:
        broker = EmbeddedBroker(BrokerUrl.parse(url), Topics("fleet"), root)
        broker.present(signatory.broker_credential(["127.0.0.1"]))
        stack.enter_context(broker)

        def connect(user):
            tls = client_context(BrokerAccess(url, root, mutual=True), signatory.client_credential(user))
            plain = socket.create_connection(("127.0.0.1", port), timeout=60)
            client = stack.enter_context(tls.wrap_socket(plain, server_hostname="127.0.0.1"))
            client.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01" + user[:1].encode())
            assert client.recv(4) == b"\x20\x02\x00\x00"
            return client

        yield connect


def send(client, packets):
    """Returns once the broker has read them all."""
    client.sendall((packets - 1) * PUBLISH + PING)
    assert client.recv(2) == PONG


def test_a_device_is_read_at_its_rate_once_its_burst_is_spent_and_slows_no_other(connect, clock):
    loud, quiet = connect(DEVICE), connect(OTHER_DEVICE)
    send(loud, BURST - 10)
    assert clock.waited == 0
    send(loud, 10 + PACKETS_PER_SECOND // 2)
    assert clock.waited == pytest.approx(0.5, abs=0.01)
    send(quiet, 100)
    assert clock.waited == pytest.approx(0.5, abs=0.01)


def test_a_long_rest_earns_no_more_than_one_burst(connect, clock):
    device = connect(DEVICE)
    send(device, 1)
    clock.now += 3600
    send(device, BURST + PACKETS_PER_SECOND // 10)
    assert clock.waited == pytest.approx(0.1, abs=0.01)


def test_the_coordinator_is_read_as_fast_as_it_sends(connect, clock):
    send(connect(COORDINATOR), BURST + 100)
    assert clock.waited == pytest.approx(0)
