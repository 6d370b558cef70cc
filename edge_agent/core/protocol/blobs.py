"""Large downloads. A device pulls them piece by piece, so it can stop at any point and go on later."""

from dataclasses import dataclass
from hashlib import sha256

from edge_agent.core.compression.download import compress, decompress
from edge_agent.core.errors import BadMessage
from edge_agent.core.settings import require

PIECE_BYTES = 2**20 - 1024  # With its envelope, one window of chunks.
MAX_BLOB_BYTES = 2**31 - 1
"""Of a model or a plan. ONNX can hold no more in one file."""


@dataclass(frozen=True)
class Blob:
    """Names some content by its hash. `size` is what it takes to send."""

    digest: bytes
    size: int
    inflated_size: int

    def __post_init__(self) -> None:
        require(
            0 < self.size <= 2 * MAX_BLOB_BYTES and 0 <= self.inflated_size <= MAX_BLOB_BYTES,
            "A model or a plan must be under 2 GiB. Use a smaller model.",
        )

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
    shared: bool = False
    """The device is listening for a publication to the whole cohort."""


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
        return Piece(self.blob.digest, offset, self._read(offset, (offset // PIECE_BYTES + 1) * PIECE_BYTES))

    def _read(self, start: int, stop: int) -> bytes:
        return self.data[start:stop]


class Download:
    """Give `content` if the device has it already."""

    def __init__(self, blob: Blob, content: bytes | None = None) -> None:
        self.blob = blob
        self._content = content
        self._pieces: list[bytes] = []
        self._early: dict[int, bytes] = {}
        self._offset = 0 if content is None else blob.size

    @property
    def wanted(self) -> Fetch | None:
        return Fetch(self.blob.digest, self._offset) if self._offset < self.blob.size else None

    def add(self, piece: Piece) -> None:
        """Pieces may come in any order, and may overlap."""
        if piece.data and 0 <= piece.offset <= self.blob.size - len(piece.data):
            self._early[piece.offset] = piece.data
        for offset in sorted(self._early):
            if offset <= self._offset:
                self._pieces.append(self._early.pop(offset)[self._offset - offset :])
                self._offset += len(self._pieces[-1])

    def content(self) -> bytes:
        return self.blob.open(b"".join(self._pieces)) if self._content is None else self._content
