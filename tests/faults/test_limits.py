import socket
import tracemalloc
from contextlib import ExitStack, suppress

import msgpack
import pytest
import zstandard
from paho.mqtt.client import MQTTMessage

from coordinator.compiler.model_file import read_model
from coordinator.fleet.broker import EmbeddedBroker
from coordinator.fleet.broker_limits import COORDINATOR_QUEUE_BYTES
from coordinator.fleet.door import ANSWERS_PER_DEVICE, WINDOW_SECONDS, Door
from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.simulation.processes import free_port
from edge_agent.core.compression.download import decompress
from edge_agent.core.errors import BadMessage, EdgefedError, OverLimit
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.chunks import CHUNK_BYTES, ChunkStream
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.messages import Message
from edge_agent.core.protocol.session import MAX_REPLY_ITEMS
from edge_agent.core.protocol.topics import Topics
from edge_agent.core.randomness import seeded
from edge_agent.core.records import unpack
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import CROWDED, FAIR_SHARE, MAX_PACKET_BYTES, MqttTransport, Route


def peak_bytes_to_refuse(action, *arguments, **options):
    tracemalloc.start()
    try:
        with pytest.raises((BadMessage, EdgefedError)):
            action(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "data",
    [msgpack.packb([[[]] * 2000] * 2000), b"\x91" * 100_000, b"\xdd\x00\x01\x00\x00" * 20_000],
    ids=["many items", "deep nesting", "long lists that never come"],
)
def test_a_message_that_would_swell_is_refused_in_little_memory(data):
    assert peak_bytes_to_refuse(unpack, data, Message, most_items=MAX_REPLY_ITEMS) < 1 << 20


def test_a_download_inflates_no_further_than_it_said():
    assert peak_bytes_to_refuse(decompress, zstandard.compress(bytes(1 << 27), 1), 1000) < 1 << 20


@pytest.mark.parametrize("sizes", [(1, -2), (-1, 1), (1, 2**31)])
def test_a_download_of_an_impossible_size_is_refused(sizes):
    with pytest.raises(EdgefedError, match="under 2 GiB"):
        Blob(b"", *sizes)


def test_an_oversized_model_file_is_refused_unread(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**31)
    assert peak_bytes_to_refuse(read_model, tmp_path / "model.onnx") < 1 << 20


def test_a_long_message_is_refused_at_the_chunk_that_passes_the_limit():
    sender, receiver = ChunkStream(0, limit=0), ChunkStream(0, limit=2 * CHUNK_BYTES)
    sender.send(bytes(1000 * CHUNK_BYTES))
    first, second, third, *_ = sender.frames(0)
    assert receiver.receive(*first, 0) == receiver.receive(*second, 0) == []
    with pytest.raises(OverLimit):
        receiver.receive(*third, 0)


def test_one_senders_handshakes_use_up_no_one_elses_answers():
    door = Door()
    assert sum(door.answers("loud", "handshake", 0) for _ in range(1000)) == ANSWERS_PER_DEVICE
    assert door.answers("quiet", "handshake", 0)
    assert door.answers("loud", "handshake", WINDOW_SECONDS)


def test_a_flood_leaves_room_in_the_coordinators_queue():
    topics = Topics("fleet")
    transport = MqttTransport(
        BrokerAccess("mqtt://127.0.0.1:1"), Route.for_coordinator(topics)
    )  # Never opened.
    for sender in [f"loud/{number}" for number in range(10_000)] + ["quiet"]:
        transport._on_message(None, None, MQTTMessage(topic=topics.up(sender).encode()))
    assert transport._inbox.qsize() == CROWDED + FAIR_SHARE + 1


@pytest.fixture
def connect(tmp_path):
    """Gives bare sockets that an embedded broker has accepted."""
    home, port = Home(tmp_path), free_port()
    home.create(choose_broker(), seeded(bytes(32)))
    with ExitStack() as stack:
        url = BrokerUrl.parse(f"mqtt://127.0.0.1:{port}")
        stack.enter_context(EmbeddedBroker(url, Topics("fleet"), home.fleet().root))

        def connect(name, *, subscribe=False):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
            client.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01" + name)
            assert client.recv(4) == b"\x20\x02\x00\x00"
            if subscribe:
                client.sendall(b"\x82\x06\x00\x01\x00\x01" + name + b"\x00")
                assert client.recv(5)[0] == 0x90
            return client

        yield connect


def test_the_embedded_broker_hangs_up_at_the_header_of_an_oversized_packet(connect):
    client = connect(b"a")
    client.sendall(b"\x30\xff\xff\xff\x7f")
    with suppress(ConnectionResetError):
        assert client.recv(1) == b""


def test_the_embedded_broker_holds_a_bounded_queue_for_a_client_that_has_stalled(connect):
    stalled, sender = connect(b"a", subscribe=True), connect(b"b", subscribe=True)
    packet, marker = b"\x30\x83\x80\x04\x00\x01a" + bytes(CHUNK_BYTES), b"\x30\x03\x00\x01b"
    for _ in range(2 * COORDINATOR_QUEUE_BYTES // CHUNK_BYTES // 64):
        sender.sendall(64 * packet + marker)
        assert sender.recv(5) == marker
    stalled.sendall(b"\xe0\x00")
    assert COORDINATOR_QUEUE_BYTES < len(stalled.makefile("rb").read()) < 1.5 * COORDINATOR_QUEUE_BYTES


@pytest.mark.parametrize("scheme", ["mqtt", "ws"])
def test_the_embedded_broker_carries_a_packet_just_below_the_limit(tmp_path, scheme):
    home, url, topics = Home(tmp_path), f"{scheme}://127.0.0.1:{free_port()}", Topics("fleet")
    home.create(choose_broker(), seeded(bytes(32)))
    echo = Route(topics, [topics.up("#")], topics.up, topics.sender)
    with (
        EmbeddedBroker(BrokerUrl.parse(url), topics, home.fleet().root),
        MqttTransport(BrokerAccess(url), echo) as transport,
    ):
        assert transport.first_outcome(timeout=60) is None
        transport.publish([("a", packet := bytes(MAX_PACKET_BYTES - 100))])
        assert transport._inbox.get(timeout=60).payload == packet
