"""The released models in a home. `NAME.onnx` is always a whole model that has passed a test run."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import file_digest, sha256
from pathlib import Path

from edge_agent.core.errors import BadMessage
from edge_agent.core.interface import Interface
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.offers import Offer, require_name
from edge_agent.core.records import pack_versioned, unpack_versioned
from edge_agent.host.files import write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Receipt:
    name: str
    sequence: int = 0
    version: int = 0
    digest: bytes = b""


class Shelf:
    """Each step of an install can be done again, so a crash at any of them needs no repair."""

    def __init__(self, models: Path) -> None:
        self._models, self._back = models, models / ".shelf"

    def path(self, name: str) -> Path:
        require_name(name)
        return self._models / f"{name}.onnx"

    def receipts(self) -> dict[str, Receipt]:
        """One whose file is missing or different shows no version, so the coordinator offers it again."""
        receipts = {}
        for path in self._back.glob("*.receipt"):
            with suppress(BadMessage):
                receipt = unpack_versioned(path.read_bytes(), Receipt, FORMAT_VERSION)
                receipts[receipt.name] = (
                    receipt if self._digest(receipt.name) == receipt.digest else replace(receipt, version=0)
                )
        return receipts

    def find(self, name: str, blob: Blob) -> bytes | None:
        """The blob's content, if it is the installed model or the one before."""
        for path in (self.path(name), self._previous(name)):
            if (
                path.exists()
                and path.stat().st_size == blob.inflated_size
                and blob.is_content(content := path.read_bytes())
            ):
                return content
        return None

    def load(self, name: str) -> tuple[bytes, Interface]:
        content = self.path(name).read_bytes()
        return content, unpack_versioned(
            self._interface(sha256(content).digest()).read_bytes(), Interface, FORMAT_VERSION
        )

    def partial(self, name: str, blob: Blob) -> Path:
        """Where the download grows. Any other download for that name is dropped."""
        folder = self._back / f"{name}.download"
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{blob.digest.hex()}-{blob.size}"
        for other in {*folder.iterdir()} - {path, path.with_suffix(".trials")}:
            other.unlink()
        return path

    def put(self, offer: Offer, content: bytes | None) -> Receipt:
        """With no content, the model is withdrawn. Either way the one that it replaces is kept."""
        path, previous = self.path(offer.name), self._previous(offer.name)
        self._back.mkdir(parents=True, exist_ok=True)
        current = path.read_bytes() if path.exists() else None
        going_back = previous.exists() and previous.read_bytes() == content
        if current not in (None, content) and not going_back:
            write_atomically(previous, current or b"")  # A copy, since Android allows no hard links.
        if offer.edition and content:
            write_atomically(
                self._interface(offer.edition.blob.digest),
                pack_versioned(offer.edition.interface, FORMAT_VERSION),
            )
            if current != content:
                write_atomically(path, content)
        else:
            path.unlink(missing_ok=True)
        receipt = Receipt(
            offer.name,
            offer.sequence,
            offer.edition.version if offer.edition else 0,
            self._digest(offer.name),
        )
        write_atomically(self._back / f"{offer.name}.receipt", pack_versioned(receipt, FORMAT_VERSION))
        shutil.rmtree(self._back / f"{offer.name}.download", ignore_errors=True)
        return receipt

    def _digest(self, name: str) -> bytes:
        with suppress(FileNotFoundError), self.path(name).open("rb") as file:
            return file_digest(file, sha256).digest()
        return b""

    def _previous(self, name: str) -> Path:
        return self._back / f"{name}.previous"

    def _interface(self, digest: bytes) -> Path:
        return self._back / f"{digest.hex()}.interface"
