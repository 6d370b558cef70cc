import heapq
import math
from itertools import count
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.errors import BadMessage
from edge_agent.core.identity.keys import AgreementKey
from edge_agent.core.protocol.blobs import Piece
from edge_agent.core.protocol.chunks import CHUNK_BYTES, WINDOW_CHUNKS
from edge_agent.core.protocol.session import Session


def pair():
    first, second = AgreementKey(b"\x08" * 32), AgreementKey(b"\x10" * 32)
    coordinator = Session(second, first.public, role="coordinator", now=0)
    coordinator.expect(100 * CHUNK_BYTES)
    return Session(first, second.public, role="device", now=0), coordinator


def piece(size, tag=0):
    return Piece(b"", tag, Random(tag).randbytes(size))


def converse(ends, arrivals):
    """`arrivals(packet, now)` gives the times at which copies of a packet come. Returns what each end got."""
    now, order, flying, received = 0.0, count(), [], ([], [])
    while now < math.inf:
        while flying and flying[0][0] <= now:
            *_, side, packet = heapq.heappop(flying)
            received[side].extend(ends[side].receive(packet, now))
        for side, end in enumerate(ends):
            for packet in end.packets(now):
                assert len(packet) < CHUNK_BYTES + 100
                for when in arrivals(packet, now):
                    heapq.heappush(flying, (when, next(order), 1 - side, packet))
        now = min(flying[0][0] if flying else math.inf, *(end.stream.deadline for end in ends))
    return received


sizes = st.lists(st.sampled_from([0, 100, CHUNK_BYTES, 3 * CHUNK_BYTES, 40 * CHUNK_BYTES]), max_size=4)


@given(sizes, sizes, st.sampled_from([0, 0.05, 0.5]), st.integers())
def test_messages_arrive_once_and_in_order_through_loss_repeats_and_reordering(up, down, loss, seed):
    ends, random = pair(), Random(seed)
    sent = [[piece(size, tag) for tag, size in enumerate(side)] for side in (up, down)]
    for end, messages in zip(ends, sent, strict=True):
        for message in messages:
            end.send(message)

    def arrivals(_, now):
        return [
            now + random.expovariate(5) for _ in range(random.choice([1, 1, 2])) if random.random() >= loss
        ]

    assert list(converse(ends, arrivals)) == sent[::-1]


def test_a_slow_link_is_sent_nothing_twice():
    device, coordinator = pair()
    device.send(message := piece(50 * CHUNK_BYTES))
    free_at = 0.0

    def arrivals(packet, now):
        nonlocal free_at
        free_at = max(free_at, now) + len(packet) / 5000
        return [free_at]

    assert converse((device, coordinator), arrivals)[1] == [message]
    assert device.bytes_sent < 1.01 * len(message.data)


def test_no_more_than_a_window_is_in_flight():
    device, _ = pair()
    device.send(piece(100 * CHUNK_BYTES))
    assert len(device.packets(0)) == WINDOW_CHUNKS
    assert sum(len(packet) for now in range(1, 100) for packet in device.packets(now)) < 2000


def test_a_frame_is_unreadable_and_any_changed_bit_or_reflection_is_refused():
    device, coordinator = pair()
    device.send(message := Piece(b"", 0, b"a secret"))
    (packet,) = device.packets(0)
    assert b"secret" not in packet
    for place in range(1, len(packet)):
        with pytest.raises(BadMessage):
            coordinator.receive(packet[:place] + bytes([packet[place] ^ 1]) + packet[place + 1 :], 0)
    with pytest.raises(BadMessage):
        device.receive(packet, 0)
    assert coordinator.receive(packet, 0) == [message]


def test_a_replayed_frame_is_no_sign_of_life():
    device, coordinator = pair()
    device.send(piece(1))
    (packet,) = device.packets(0)
    coordinator.receive(packet, 1)
    assert coordinator.receive(packet, 99) == []
    assert coordinator.stream.last_heard == 1


def test_a_malformed_message_doesnt_hold_up_the_next():
    device, coordinator = pair()
    device.stream.send(b"\xc1 not msgpack")
    device.send(message := piece(1))
    assert [got for packet in device.packets(0) for got in coordinator.receive(packet, 0)] == [message]
