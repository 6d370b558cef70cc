"""Whole messages, in order and once each, over a path that loses, repeats and reorders frames.

Brokers drop messages silently, even acknowledged ones, so both ends keep their own count. Every frame
reports what its sender has received. A chunk is sent again only when a later frame is known to have arrived
without it; silence draws a tiny probe, so that a slow link is never flooded with copies.
"""

import math
from collections import deque
from dataclasses import dataclass
from enum import IntEnum
from struct import Struct

from edge_agent.core.errors import BadMessage, OverLimit

CHUNK_BYTES = 64 * 1024
"""Fits the smallest payload limit of the common brokers, which is 128 KB."""
WINDOW_CHUNKS = 16
ACK_DELAY = 0.25
"""An acknowledgement waits this long for a reply to ride on."""
FIRST_PROBE, LAST_PROBE = 1.0, 30.0

# kind, this frame's chunk, next chunk awaited, bitmap of chunks held beyond it, newest frame seen
_HEADER = Struct("<BIIHI")


class _Kind(IntEnum):
    ACK = 0
    PROBE = 1
    PART = 2
    LAST_PART = 3


@dataclass
class _Chunk:
    kind: int
    data: memoryview
    frame: int = 0
    """The frame that last carried it; 0 while it waits to be sent."""


class ChunkStream:
    """One end of a two-way stream. Frames are numbered from 1, and must be authenticated by the caller."""

    def __init__(self, now: float, *, limit: int) -> None:
        self.limit = limit
        """The most bytes in a message that it receives."""
        self.last_heard = self._probing_since = now
        self.last_moved = -math.inf
        """When a part of a long message last got through, either way."""
        self._frames_sent = self.newest_frame = 0
        self._backlog: deque[_Chunk] = deque()
        self._window: dict[int, _Chunk] = {}
        self._next_chunk = 0
        self._awaited = self._reported = 0
        self._early: dict[int, _Chunk] = {}
        self._parts: list[memoryview] = []
        self._ack_at = self._probe_at = math.inf

    @property
    def deadline(self) -> float:
        """When `frames` must be called next, if nothing else happens."""
        return min(self._ack_at, self._probe_at)

    @property
    def probing(self) -> bool:
        return self._probe_at < math.inf

    @property
    def undelivered(self) -> int:
        """In chunks."""
        return len(self._backlog) + len(self._window)

    @property
    def backlogged(self) -> bool:
        """Whether more is left to send than fits in flight."""
        return self.undelivered > WINDOW_CHUNKS

    def unanswered_for(self, now: float) -> float:
        """How long the other end has owed an answer."""
        return now - max(self.last_heard, self._probing_since) if self.probing else 0

    def send(self, message: bytes) -> None:
        view = memoryview(message)
        for start in range(0, len(view), CHUNK_BYTES):
            end = start + CHUNK_BYTES
            self._backlog.append(_Chunk(_Kind.PART if end < len(view) else _Kind.LAST_PART, view[start:end]))

    def probe(self, when: float) -> None:
        """Ask for a sign of life, and keep asking until one comes."""
        if not self.probing:
            self._probing_since = when
        self._probe_at = min(self._probe_at, when)

    def hear(self, now: float) -> None:
        """For data that came by another way. The other end's probes wait behind it, and get an answer."""
        self.last_heard, self._ack_at = now, min(self._ack_at, now + FIRST_PROBE)

    def frames(self, now: float) -> list[tuple[int, bytes]]:
        """The numbered frames that are due."""
        oldest = next(iter(self._window), self._next_chunk)
        while self._backlog and self._next_chunk < oldest + WINDOW_CHUNKS:
            self._window[self._next_chunk] = self._backlog.popleft()
            self._next_chunk += 1
        frames = []
        for index, chunk in self._window.items():
            if not chunk.frame:
                frames.append(self._frame(chunk.kind, index, chunk.data))
                chunk.frame = self._frames_sent
        if frames:
            self.probe(now + FIRST_PROBE)
        elif now >= self._probe_at:
            frames.append(self._frame(_Kind.PROBE))
            self._probe_at = now + min(max(FIRST_PROBE, (now - self.last_heard) / 8), LAST_PROBE)
        elif now >= self._ack_at:
            frames.append(self._frame(_Kind.ACK))
        return frames

    def receive(self, number: int, frame: bytes, now: float) -> list[bytes]:
        """The messages that this frame completes."""
        if not _HEADER.size <= len(frame) <= _HEADER.size + CHUNK_BYTES:
            raise BadMessage("a frame of the wrong size")
        kind, index, awaited, held, seen = _HEADER.unpack_from(frame)
        if kind > _Kind.LAST_PART or (kind == _Kind.PART and len(frame) < _HEADER.size + CHUNK_BYTES):
            raise BadMessage("a frame of no known kind")
        if number > self.newest_frame:
            self.newest_frame, self.last_heard = number, now
            self._acknowledged(awaited, held, seen, now)
            if kind != _Kind.ACK:
                self._ack_at = min(self._ack_at, now if kind == _Kind.PROBE else now + ACK_DELAY)
        if kind >= _Kind.PART and self._awaited <= index < self._awaited + WINDOW_CHUNKS:
            self._early[index] = _Chunk(kind, memoryview(frame)[_HEADER.size :])
        messages = self._reassemble(now)
        if self._parts and self._awaited - self._reported >= WINDOW_CHUNKS * 3 // 4:
            self._ack_at = now
        return messages

    def _frame(self, kind: int, index: int = 0, data: bytes | memoryview = b"") -> tuple[int, bytes]:
        held = sum(1 << (early - self._awaited) for early in self._early)
        self._frames_sent += 1
        self._reported, self._ack_at = self._awaited, math.inf
        return self._frames_sent, _HEADER.pack(kind, index, self._awaited, held, self.newest_frame) + data

    def _acknowledged(self, awaited: int, held: int, seen: int, now: float) -> None:
        for index, chunk in list(self._window.items()):
            if index < awaited:
                if self._window.pop(index).kind == _Kind.PART:
                    self.last_moved = now
            elif chunk.frame < seen and not held >> (index - awaited) & 1:
                chunk.frame = 0
        self._probe_at = now + FIRST_PROBE if self._window else math.inf

    def _reassemble(self, now: float) -> list[bytes]:
        messages = []
        while chunk := self._early.pop(self._awaited, None):
            self._awaited += 1
            if len(self._parts) * CHUNK_BYTES + len(chunk.data) > self.limit:
                raise OverLimit(f"a message of over {self.limit:,} bytes")
            self._parts.append(chunk.data)
            if chunk.kind == _Kind.PART:
                self.last_moved = now
            else:
                messages.append(b"".join(self._parts))
                self._parts.clear()
        return messages
