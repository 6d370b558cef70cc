"""An encrypted, authenticated conversation between one device and the coordinator.

Its keys come from a signed exchange of fresh X25519 keys, so the broker can't read or forge a frame, a frame
from an earlier session means nothing, and a key stolen later opens no recording.
"""

import logging
from struct import Struct
from typing import Literal

from cryptography.exceptions import InvalidTag

from edge_agent.core.errors import BadMessage
from edge_agent.core.identity.keys import AgreementKey
from edge_agent.core.protocol.allowance import Allowance
from edge_agent.core.protocol.blobs import MAX_BLOB_BYTES, Piece
from edge_agent.core.protocol.chunks import CHUNK_BYTES, ChunkStream
from edge_agent.core.protocol.messages import Message
from edge_agent.core.protocol.sealing import cipher_for
from edge_agent.core.randomness import derive_key, digest
from edge_agent.core.records import MAX_ITEMS, pack, unpack

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 50
"""A device that has heard nothing for this long asks for a sign of life."""
SESSION_TIMEOUT = 150
MAX_REPLY_BYTES, MAX_REPLY_ITEMS = 256 * 1024, 4096
"""In a message from a device. An upload may be longer by the size that was asked for."""

FRAME_MARK = b"\x00"
"""Starts every frame and no other packet."""

# mark, session id, frame number
_HEADER = Struct("<c8sI")


def session_id(packet: bytes) -> bytes | None:
    """The session that a frame belongs to; None for any other packet."""
    return packet[1:9] if packet.startswith(FRAME_MARK) and len(packet) > _HEADER.size else None


class Session:
    def __init__(
        self,
        own: AgreementKey,
        peer: bytes,
        *,
        role: Literal["device", "coordinator"],
        now: float,
        skips_crypto: bool = False,
    ) -> None:
        self.skips_crypto = skips_crypto
        self.id = digest(*sorted((own.public, peer)))[:8]
        self._from_device = role == "coordinator"
        self.stream = ChunkStream(now, limit=MAX_REPLY_BYTES if self._from_device else MAX_BLOB_BYTES)
        self._allowance = Allowance(now)
        self.bytes_sent = self.bytes_received = 0
        secret = own.agree(peer)
        up, down = (
            cipher_for(derive_key(secret, way, self.id), skips_crypto=skips_crypto) for way in ("up", "down")
        )
        self._sealer, self._opener = (up, down) if role == "device" else (down, up)

    def send(self, message: Message) -> None:
        self.stream.send(pack(message, Message))
        if isinstance(message, Piece):
            self._allowance.refund(2 * (len(message.data) // CHUNK_BYTES))

    def expect(self, size: int) -> None:
        """The limit never falls again, since an upload that was called off may still be arriving."""
        self.stream.limit = max(self.stream.limit, MAX_REPLY_BYTES + size)
        self._allowance.renew(2 * size // CHUNK_BYTES)

    def packets(self, now: float) -> list[bytes]:
        packets = []
        for number, frame in self.stream.frames(now):
            header = _HEADER.pack(FRAME_MARK, self.id, number)
            packets.append(header + self._sealer.encrypt(header[1:], frame, None))
            self.bytes_sent += len(packets[-1])
        return packets

    def receive(self, packet: bytes, now: float) -> list[Message]:
        """After OverLimit the session must be ended. Any other BadMessage changes nothing."""
        *_, number = _HEADER.unpack_from(packet)
        try:
            frame = self._opener.decrypt(packet[1 : _HEADER.size], memoryview(packet)[_HEADER.size :], None)
        except InvalidTag as error:
            raise BadMessage("a forged or damaged frame") from error
        self.bytes_received += len(packet)
        is_new = number > self.stream.newest_frame  # Anyone can replay one, so that isn't held against it.
        whole, messages = self.stream.receive(number, frame, now), []
        if self._from_device:
            self._allowance.spend(is_new + len(whole), now)
        for data in whole:
            try:
                messages.append(
                    unpack(data, Message, most_items=MAX_REPLY_ITEMS if self._from_device else MAX_ITEMS)
                )
            except BadMessage as error:
                log.debug("Ignored %s", error)
        return messages
