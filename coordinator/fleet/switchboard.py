"""The coordinator's end of every session: who is there, what they said, and what is due to them."""

import logging
import math
import re
from itertools import islice

from coordinator.fleet.peer import Peer
from coordinator.fleet.reception import REVOKED, Reception
from coordinator.fleet.register import Register
from coordinator.fleet.signatory import Signatory
from coordinator.fleet.transfers import TRANSFER_BYTES, Downloads
from coordinator.store.devices import Devices
from edge_agent.core.errors import BadMessage, OverLimit
from edge_agent.core.protocol.handshake import (
    COPIED,
    Admitted,
    Forgotten,
    Refused,
    Started,
    Welcome,
    encode_packet,
)
from edge_agent.core.protocol.messages import CheckIn, Message
from edge_agent.core.protocol.session import SESSION_TIMEOUT, session_id
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import Entropy
from edge_agent.transport.endpoint import Addressed

log = logging.getLogger(__name__)

SWEEP_SECONDS = 30
NOTED_PER_SWEEP = 100
"""Each costs a page of the database, so in a large fleet devices take turns to have their contact noted."""
_ADDRESS = re.compile("[0-9a-f]{16}(/[0-9a-f]{16})?")


class Switchboard:
    def __init__(
        self,
        signatory: Signatory,
        devices: Devices,
        entropy: Entropy,
        *,
        transfer_bytes: int = TRANSFER_BYTES,
    ) -> None:
        self.peers: dict[str, Peer] = {}
        self.deadline = math.inf
        self.session_timeout: float = SESSION_TIMEOUT
        self._signatory, self._devices = signatory, devices
        self.transfer_bytes, self.downloads = transfer_bytes, Downloads(transfer_bytes)
        self._reception = Reception(signatory, devices, entropy)
        self._register = Register(devices)
        self._active: dict[Peer, None] = {}  # Those with something due. An idle peer costs nothing.
        self._outbox: list[Addressed] = []
        self._swept_at, self._noted = -math.inf, 0
        self.revision = devices.latest_revision()

    def announce(self) -> None:
        self._outbox.append((EVERYONE, encode_packet(Started())))

    def end_sessions(self) -> None:
        """Devices then look for the coordinator at once, on each broker that they know."""
        for peer in list(self.peers.values()):
            self._answer(peer.id, Forgotten(peer.session.id))
            self.hang_up(peer)

    def receive(self, address: str, packet: bytes, now: float) -> list[tuple[Peer, Message]]:
        try:
            if not _ADDRESS.fullmatch(address):
                raise BadMessage("a topic that is no device's")
            if (session := session_id(packet)) is not None:
                return self._on_frame(address, session, packet, now)
            if self._reception.door.answers(address, "handshake", now):
                self._answer(address, self._reception.answer(address, packet, now))
        except BadMessage as error:
            log.debug("Ignored %s", error)
        return []

    def send(self, peer: Peer, message: Message) -> None:
        peer.session.send(message)
        self._active[peer] = None

    def publish(self, address: str, packets: list[bytes]) -> None:
        """They go out ahead of what is then sent through sessions."""
        self._outbox += [(address, packet) for packet in packets]

    def probe(self, peer: Peer, now: float) -> None:
        if not peer.session.stream.probing:
            peer.session.stream.probe(now)
            self._active[peer] = None

    def check_in(self, peer: Peer, check_in: CheckIn) -> None:
        peer.check_in = check_in
        self._register.checked_in(peer)

    def hang_up(self, peer: Peer, *, reason: str | None = None) -> None:
        peer.gone = True
        if reason:
            self._answer(peer.id, Refused(peer.welcome.answers, reason))
        if self._reception.offers.get(peer.id) is peer:
            del self._reception.offers[peer.id]
        if self.peers.get(peer.id) is peer:
            del self.peers[peer.id]
            self._register.left(peer)

    def packets(self, now: float) -> list[Addressed]:
        for peer, piece in self.downloads.due(now):
            self.send(peer, piece)
        packets, self._outbox, self.deadline = self._outbox, [], math.inf
        for peer in list(self._active):
            if not peer.gone:
                packets += [(peer.id, packet) for packet in peer.session.packets(now)]
            if peer.gone or peer.session.stream.deadline == math.inf:
                del self._active[peer]
            else:
                self.deadline = min(self.deadline, peer.session.stream.deadline)
        return packets

    def sync(self, now: float) -> None:
        """Applies what an operator has changed, ends the sessions of the vanished, and stores the rest."""
        for row in self._devices.revised(since=self.revision):
            self.revision = row.revision
            for peer in filter(None, (self.peers.get(row.id), self._reception.offers.get(row.id))):
                peer.labels = frozenset(row.labels)
                if row.revoked:
                    self.hang_up(peer, reason=REVOKED)
        if now >= self._swept_at + SWEEP_SECONDS:
            self._sweep(now)
        self._register.flush(now)

    def _sweep(self, now: float) -> None:
        for peer in list(self.peers.values()):
            if now - peer.session.stream.last_heard > self.session_timeout:
                self.hang_up(peer)
        first = self._noted if self._noted < len(self.peers) else 0
        self._noted = first + NOTED_PER_SWEEP
        for peer in islice(self.peers.values(), first, self._noted):
            self._register.heard(peer)
        self._reception.forget_offers(before=self._swept_at)
        self._swept_at = now

    def _on_frame(self, device: str, session: bytes, packet: bytes, now: float) -> list[tuple[Peer, Message]]:
        known = (self.peers.get(device), self._reception.offers.get(device))
        if not (peer := next((peer for peer in known if peer and peer.session.id == session), None)):
            if self._reception.door.answers(device, "stray frame", now):
                self._answer(device, Forgotten(session))
            return []
        try:
            messages = peer.session.receive(packet, now)
        except OverLimit as excess:
            self.hang_up(peer, reason=self._reception.door.shut_out(device, excess, now))
            return []
        self._active[peer] = None
        if messages and peer is not self.peers.get(device):
            self._adopt(peer, messages[0])
        return [] if peer.gone else [(peer, message) for message in messages]

    def _adopt(self, peer: Peer, first: Message) -> None:
        if not isinstance(first, CheckIn):
            self.hang_up(peer)
        elif self._register.is_copy(peer.id, first):
            self.hang_up(peer, reason=COPIED)
        else:
            if earlier := self.peers.get(peer.id):
                self.hang_up(earlier)
            self.peers[peer.id] = self._reception.offers.pop(peer.id)

    def _answer(self, address: str, answer: Welcome | Refused | Admitted | Forgotten) -> None:
        if not (self._signatory.skips_crypto and isinstance(answer, Welcome)):
            answer = self._signatory.sign(answer, address.rpartition("/")[2])
        self._outbox.append((address, encode_packet(answer)))
