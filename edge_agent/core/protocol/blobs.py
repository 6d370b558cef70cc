"""Large downloads. A device pulls them piece by piece, so it can stop at any point and go on later."""

from dataclasses import dataclass
from hashlib import sha256

from edge_agent.core.compression.download import compress, decompress
from edge_agent.core.errors import BadMessage

PIECE_BYTES = 2**20 - 1024  # With its envelope, one window of chunks.


@dataclass(frozen=True)
class Blob:
    """Names some content by its hash. `size` is what it takes to send."""

    digest: bytes
    size: int
    inflated_size: int

    def is_content(self, content: bytes) -> bool:
        return len(content) == self.inflated_size and sha256(content).digest() == self.digest

    def open(self, data: bytes) -> bytes:
        if not self.is_content(content := decompress(data, self.inflated_size)):
            raise BadMessage("a download that doesn't match its hash")
        return content


@dataclass(frozen=True)
class Fetch:
    digest: bytes
    offset: int


@dataclass(frozen=True)
class Piece:
    digest: bytes
    offset: int
    data: bytes


@dataclass(frozen=True)
class Parcel:
    """A blob with its compressed bytes, as the coordinator hands it out."""

    blob: Blob
    data: bytes

    @classmethod
    def of(cls, content: bytes) -> "Parcel":
        data = compress(content)
        return cls(Blob(sha256(content).digest(), len(data), len(content)), data)

    def piece(self, offset: int) -> Piece:
        if not 0 <= offset < self.blob.size:
            raise BadMessage("a request beyond the end of a download")
        return Piece(self.blob.digest, offset, self.data[offset : offset + PIECE_BYTES])


class Download:
    """Give `content` if the device has it already."""

    def __init__(self, blob: Blob, content: bytes | None = None) -> None:
        self.blob = blob
        self._content = content
        self._pieces: list[bytes] = []
        self._offset = 0 if content is None else blob.size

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
        return self.blob.open(b"".join(self._pieces)) if self._content is None else self._content
