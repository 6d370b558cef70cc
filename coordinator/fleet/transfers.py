"""Holds the downloads that are in flight to a budget, so that memory doesn't grow with the fleet."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from coordinator.fleet.peer import Peer
from edge_agent.core.errors import BadMessage
from edge_agent.core.protocol.blobs import Piece
from edge_agent.core.protocol.chunks import CHUNK_BYTES

TRANSFER_BYTES = 32 * 2**20

Reader = Callable[[], Piece | None]


class Downloads:
    """A piece is read only when its turn comes. Those of rounds go before those of releases."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._urgent: dict[tuple[Peer, bytes], Reader] = {}
        self._patient: dict[tuple[Peer, bytes], Reader] = {}
        self._in_flight: dict[Peer, int] = {}

    def ask(self, peer: Peer, digest: bytes, read: Reader, *, urgent: bool) -> None:
        (self._urgent if urgent else self._patient)[peer, digest] = read

    def due(self, now: float) -> Iterator[tuple[Peer, Piece]]:
        self._in_flight = {
            peer: min(size, peer.session.stream.undelivered * CHUNK_BYTES)
            for peer, size in self._in_flight.items()
            if peer.session.stream.probing and not (peer.gone or peer.unresponsive(now))
        }
        room = self._budget - sum(self._in_flight.values())
        while room > 0 and (request := _take_next(self._urgent) or _take_next(self._patient)):
            peer, read = request
            with suppress(BadMessage):
                if not peer.gone and (piece := read()):
                    self._in_flight[peer] = self._in_flight.get(peer, 0) + len(piece.data)
                    room -= len(piece.data)
                    yield peer, piece


def _take_next(waiting: dict[tuple[Peer, bytes], Reader]) -> tuple[Peer, Reader] | None:
    """A device that asks for more than it takes has to wait, or it could use up the budget."""
    for peer, digest in waiting:
        if peer.gone or not peer.session.stream.backlogged:
            return peer, waiting.pop((peer, digest))
    return None
