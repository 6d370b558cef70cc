"""One publication of a download for a whole cohort, on a topic that its devices hear during the round.

It is sealed with a key from the round's terms, so a device that wasn't invited, or has been revoked, can't
read it. Nothing is acknowledged: whoever misses a chunk fetches it through its own session.
"""

from struct import Struct

from cryptography.exceptions import InvalidTag

from edge_agent.core.protocol.blobs import PIECE_BYTES, Blob, Piece
from edge_agent.core.protocol.chunks import CHUNK_BYTES
from edge_agent.core.protocol.sealing import cipher_for
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import derive_key, digest

PUBLICATION_MARK = b"\x01"
WORTH_SHARING_BYTES = 128 * 1024
"""If a cohort's copies come to less, subscribing costs more than it saves."""

# mark, the start of the blob's digest, offset
_HEADER = Struct("<c4sQ")


class Publication:
    def __init__(self, blob: Blob, *, key: bytes, task: str, slot: int, skips_crypto: bool) -> None:
        self.blob = blob
        self.address = f"{EVERYONE}/{digest(task)[:6].hex()}/{slot}"
        self._cipher = cipher_for(derive_key(key, "publication", blob.digest), skips_crypto=skips_crypto)

    def packets(self, piece: Piece) -> list[bytes]:
        packets = []
        for start in range(0, len(piece.data), CHUNK_BYTES):
            header = _HEADER.pack(PUBLICATION_MARK, self.blob.digest, piece.offset + start)
            packets.append(
                header + self._cipher.encrypt(header[1:], piece.data[start : start + CHUNK_BYTES], None)
            )
        return packets

    def open(self, packet: bytes) -> Piece | None:
        """None unless it is a true part of this publication."""
        if len(packet) <= _HEADER.size or packet[1:5] != self.blob.digest[:4]:
            return None
        try:
            data = self._cipher.decrypt(packet[1 : _HEADER.size], memoryview(packet)[_HEADER.size :], None)
        except InvalidTag:
            return None
        *_, offset = _HEADER.unpack_from(packet)
        # Every device of the round has the key, and chunks that overlapped could fill a device's memory.
        return None if offset % PIECE_BYTES % CHUNK_BYTES else Piece(self.blob.digest, offset, data)
