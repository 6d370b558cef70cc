"""Serves a round's downloads, publishing each piece once for all the devices that want it."""

import math
from collections.abc import Set
from functools import partial

from coordinator.fleet.peer import Peer
from coordinator.fleet.switchboard import Switchboard
from edge_agent.core.errors import BadMessage
from edge_agent.core.protocol.blobs import PIECE_BYTES, Fetch, Parcel, Piece
from edge_agent.core.protocol.messages import Terms

GATHER_SECONDS = 0.3
"""How long a piece waits for the rest of the cohort to start listening."""


class Publisher:
    def __init__(self, switchboard: Switchboard) -> None:
        self.deadline = math.inf
        self._switchboard = switchboard
        self._parcels: dict[bytes, Parcel] = {}
        self._listening: set[str] = set()
        self._waiting: dict[Fetch, list[Peer]] = {}
        self._published: dict[Fetch, int] = {}

    def offer(self, terms: Terms, parcels: list[Parcel], *, skips_crypto: bool) -> None:
        self._parcels = {parcel.blob.digest: parcel for parcel in parcels}
        self._publications = {
            each.blob.digest: each for each in terms.publications(skips_crypto=skips_crypto).values()
        }

    def has(self, digest: bytes) -> bool:
        return digest in self._parcels

    def ask(self, peer: Peer, fetch: Fetch, now: float) -> None:
        read = partial(self._parcels[fetch.digest].piece, fetch.offset)
        if not 0 <= fetch.offset < self._parcels[fetch.digest].blob.size:
            raise BadMessage("a request beyond the end of a download")
        self._listening.add(peer.id)
        if not (fetch.shared and fetch.digest in self._publications) or fetch.offset % PIECE_BYTES:
            self._switchboard.downloads.ask(peer, fetch.digest, read, urgent=True)
        elif fetch in self._published:
            self._point(peer, fetch)
        else:
            self._waiting.setdefault(fetch, []).append(peer)
            self.deadline = min(self.deadline, now + GATHER_SECONDS)

    def poll(self, awaited: Set[str], now: float) -> None:
        if self._waiting and (now >= self.deadline or self._listening >= awaited):
            for fetch, peers in self._waiting.items():
                publication = self._publications[fetch.digest]
                packets = publication.packets(self._parcels[fetch.digest].piece(fetch.offset))
                self._switchboard.publish(publication.address, packets)
                self._published[fetch] = sum(map(len, packets))
                for peer in peers:
                    self._point(peer, fetch)
            self._waiting, self.deadline = {}, math.inf

    def _point(self, peer: Peer, fetch: Fetch) -> None:
        """A device that was listening has the piece by the time that this reaches it."""
        peer.session.bytes_sent += self._published[fetch]
        self._switchboard.send(peer, Piece(fetch.digest, fetch.offset, b""))
