"""Large downloads. A device pulls them piece by piece, so it can stop at any point and go on later."""

from dataclasses import dataclass
from hashlib import sha256

from edge_agent.core.compression.download import compress, decompress
from edge_agent.core.errors import BadMessage

PIECE_BYTES = 2**21 - 1024


@dataclass(frozen=True)
class Blob:
    """Names some compressed bytes."""

    digest: bytes
    size: int
    inflated_size: int

    def open(self, data: bytes) -> bytes:
        if sha256(data).digest() != self.digest:
            raise BadMessage("a download that doesn't match its hash")
        return decompress(data, self.inflated_size)


@dataclass(frozen=True)
class Fetch:
    digest: bytes
    offset: int


@dataclass(frozen=True)
class Piece:
    digest: bytes
    offset: int
    data: bytes


class Parcel:
    """A blob with its bytes, as the coordinator hands it out."""

    def __init__(self, content: bytes) -> None:
        self._data = compress(content)
        self.blob = Blob(sha256(self._data).digest(), len(self._data), len(content))

    def piece(self, offset: int) -> Piece:
        if not 0 <= offset < self.blob.size:
            raise BadMessage("a request beyond the end of a download")
        return Piece(self.blob.digest, offset, self._data[offset : offset + PIECE_BYTES])


class Download:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._pieces: list[bytes] = []
        self._offset = 0

    @property
    def wanted(self) -> Fetch | None:
        return Fetch(self.blob.digest, self._offset) if self._offset < self.blob.size else None

    def add(self, piece: Piece) -> bool:
        """Whether it was the piece wanted."""
        if not piece.data or Fetch(piece.digest, piece.offset) != self.wanted:
            return False
        self._pieces.append(piece.data)
        self._offset += len(piece.data)
        return True

    def content(self) -> bytes:
        return self.blob.open(b"".join(self._pieces))
