"""What one client may cost the embedded broker. amqtt itself takes packets of 256 MB, and queues for ever."""

import asyncio
import time
from typing import Any

from amqtt.adapters import StreamWriterAdapter

from edge_agent.core.errors import OverLimit
from edge_agent.transport.mqtt import MAX_PACKET_BYTES

PACKETS_PER_SECOND, BURST_SECONDS = 1000, 2
DEVICE_QUEUE_BYTES, COORDINATOR_QUEUE_BYTES = 8 << 20, 64 << 20
LINGER_SECONDS = 60


class LimitedReader:
    """It follows MQTT's framing, whose fixed header amqtt reads a byte at a time."""

    def __init__(self, reader: Any, *, is_device: bool) -> None:
        self._reader, self._gap = reader, is_device / PACKETS_PER_SECOND
        self._header, self._left, self._due = b"", 0, 0.0

    async def read(self, n: int) -> bytes:
        if not (self._left or self._header):
            await self._wait_for_turn()
        elif self._left and not 0 <= n <= self._left:
            raise OverLimit("a field that is longer than its packet")
        data: bytes = await self._reader.read(n)
        if self._left:
            self._left -= len(data)
        else:
            self._add_to_header(data)
        return data

    def feed_eof(self) -> None:
        self._reader.feed_eof()

    async def _wait_for_turn(self) -> None:
        """TCP then holds the sender back, and nothing is lost."""
        now = time.monotonic()
        self._due = max(self._due, now - BURST_SECONDS) + self._gap
        if self._due > now:
            await asyncio.sleep(self._due - now)

    def _add_to_header(self, data: bytes) -> None:
        self._header += data
        if len(self._header) > 1 and self._header[-1] < 0x80:
            self._left = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(self._header[1:]))
            self._header = b""
        if self._left > MAX_PACKET_BYTES or len(self._header) > 3:
            raise OverLimit("an oversized packet")


class LossyWriter(StreamWriterAdapter):  # type: ignore[misc]
    """It never waits: amqtt would hold on to every client's packets behind those of one that has stalled."""

    def __init__(self, writer: asyncio.StreamWriter, *, is_device: bool) -> None:
        super().__init__(writer)
        self._transport = writer.transport
        self._room = DEVICE_QUEUE_BYTES if is_device else COORDINATOR_QUEUE_BYTES

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing() and self._transport.get_write_buffer_size() < self._room:
            super().write(data)

    async def drain(self) -> None:
        pass

    async def close(self) -> None:
        """What is queued may still go out, but isn't kept for ever."""
        if not self._transport.is_closing():
            if self._transport.get_write_buffer_size():
                asyncio.get_running_loop().call_later(LINGER_SECONDS, self._transport.abort)
            self._transport.close()
