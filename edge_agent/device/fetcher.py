"""A round's downloads: from the cohort's one publication where there is one, and else through the session."""

from collections.abc import Mapping

from edge_agent.core.protocol.blobs import PIECE_BYTES, Blob, Download, Fetch, Piece
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.session import Session


class Fetcher:
    def __init__(self, terms: Terms, session: Session, downloads: Mapping[Blob, Download]) -> None:
        self.downloads = downloads
        self._session = session
        publications = terms.publications(skips_crypto=session.skips_crypto)
        self._publications = [publications[blob] for blob in self._incomplete() if blob in publications]
        self._asked: dict[Blob, Fetch] = {}

    @property
    def done(self) -> bool:
        return not self._incomplete()

    @property
    def missing_bytes(self) -> int:
        return sum(blob.size for blob in self._incomplete())

    @property
    def channels(self) -> frozenset[str]:
        """The addresses to listen to. A transport subscribes before it sends the requests."""
        return frozenset(each.address for each in self._publications if self.downloads[each.blob].wanted)

    def start(self) -> None:
        for blob in self._incomplete():
            self._ask(blob, shared=True)

    def take_published(self, packet: bytes, now: float) -> None:
        for publication in self._publications:
            if piece := publication.open(packet):
                self._session.bytes_received += len(packet)
                self._session.stream.hear(now)
                self.downloads[publication.blob].add(piece)

    def take_piece(self, piece: Piece) -> None:
        """An empty one says that it was published. If that didn't arrive, it is asked for outright."""
        place = (piece.digest, piece.offset)
        for blob in [blob for blob, asked in self._asked.items() if (asked.digest, asked.offset) == place]:
            download = self.downloads[blob]
            download.add(piece)
            del self._asked[blob]
            if wanted := download.wanted:
                self._ask(blob, shared=wanted.offset // PIECE_BYTES > piece.offset // PIECE_BYTES)

    def _ask(self, blob: Blob, *, shared: bool) -> None:
        wanted = self.downloads[blob].wanted
        assert wanted
        shared = (
            shared
            and wanted.offset % PIECE_BYTES == 0
            and any(each.blob == blob for each in self._publications)
        )
        self._asked[blob] = Fetch(wanted.digest, wanted.offset, shared)
        self._session.send(self._asked[blob])

    def _incomplete(self) -> list[Blob]:
        return [blob for blob, download in self.downloads.items() if download.wanted]
