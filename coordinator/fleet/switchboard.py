"""The coordinator's end of every session: who is there, what they said, and what is due to them."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

from coordinator.fleet.invitations import answer_join
from coordinator.store.devices import Devices
from edge_agent.core.errors import BadMessage
from edge_agent.core.protocol.certificates import Certificate, Trust
from edge_agent.core.protocol.handshake import (
    PROTOCOL_VERSION,
    Admitted,
    Forgotten,
    Hello,
    Join,
    Packet,
    Refused,
    Started,
    Welcome,
    encode_packet,
)
from edge_agent.core.protocol.keys import KEY_BYTES, AgreementKey, SigningKey
from edge_agent.core.protocol.messages import CheckIn, Message
from edge_agent.core.protocol.session import SESSION_TIMEOUT, Session, session_id
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import unpack
from edge_agent.transport.endpoint import Addressed

log = logging.getLogger(__name__)

SWEEP_SECONDS = 30
MAX_HANDSHAKE_BYTES = 8192


@dataclass(eq=False)
class Peer:
    """A device for the length of one session. A device that starts another becomes a new peer."""

    id: str
    certificate: Certificate
    labels: frozenset[str]
    session: Session
    check_in: CheckIn | None = None
    gone: bool = False
    silent_since: float = -math.inf
    """When it last failed to answer. It isn't asked again until it has been heard from."""

    @property
    def silent(self) -> bool:
        return self.session.stream.last_heard <= self.silent_since


@dataclass
class _Offer:
    """A session that the device hasn't used yet. It may come of a replayed Hello, so it displaces nothing."""

    welcome: Welcome
    peer: Peer


class Switchboard:
    def __init__(self, key: SigningKey, trust: Trust, devices: Devices, entropy: Entropy) -> None:
        self.peers: dict[str, Peer] = {}
        self.deadline = math.inf
        self._key, self._trust, self._devices, self._entropy = key, trust, devices, entropy
        self._offers: dict[str, _Offer] = {}
        self._active: dict[Peer, None] = {}  # Those with something due. An idle peer costs nothing.
        self._outbox: list[Addressed] = []
        self._changes: dict[str, dict[str, Any]] = {}
        self._swept_at = -math.inf
        devices.mark_all_offline()

    def announce(self) -> None:
        self._outbox.append((EVERYONE, encode_packet(Started())))

    def receive(self, address: str, packet: bytes, now: float) -> list[tuple[Peer, Message]]:
        try:
            if (session := session_id(packet)) is not None:
                return self._on_frame(address, session, packet, now)
            if len(packet) <= MAX_HANDSHAKE_BYTES:
                self._on_handshake(address, unpack(packet, Packet), now)
        except BadMessage as error:
            log.debug("Ignored %s", error)
        return []

    def send(self, peer: Peer, message: Message) -> None:
        peer.session.send(message)
        self._active[peer] = None

    def probe(self, peer: Peer, now: float) -> None:
        if not peer.session.stream.probing:
            peer.session.stream.probe(now)
            self._active[peer] = None

    def check_in(self, peer: Peer, check_in: CheckIn) -> None:
        peer.check_in = check_in
        blockers = [*check_in.blockers, *([] if check_in.can_train else ["runtime"])]
        self._note(peer, online=True, platform=check_in.platform, version=check_in.version, blockers=blockers)

    def hang_up(self, peer: Peer) -> None:
        peer.gone = True
        self._active.pop(peer, None)
        if self.peers.get(peer.id) is peer:
            del self.peers[peer.id]
            self._changes.setdefault(peer.id, {"id": peer.id})["online"] = False

    def packets(self, now: float) -> list[Addressed]:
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
        """Ends the sessions of devices that have vanished, and stores what has changed."""
        if now >= self._swept_at + SWEEP_SECONDS:
            for peer in list(self.peers.values()):
                if (silence := now - peer.session.stream.last_heard) > SESSION_TIMEOUT:
                    self.hang_up(peer)
                elif silence < now - self._swept_at:
                    self._note(peer, last_contact=time.time() - silence)
            self._offers = {
                device: offer
                for device, offer in self._offers.items()
                if offer.peer.session.stream.last_heard > self._swept_at
            }
            self._swept_at = now
        if self._changes:
            self._devices.update(list(self._changes.values()))
            self._changes = {}

    def _note(self, peer: Peer, **columns: object) -> None:
        self._changes.setdefault(peer.id, {"id": peer.id}).update({"last_contact": time.time()} | columns)

    def _on_frame(self, device: str, session: bytes, packet: bytes, now: float) -> list[tuple[Peer, Message]]:
        offer, current = self._offers.get(device), self.peers.get(device)
        peer = offer.peer if offer and offer.peer.session.id == session else current
        if not peer or peer.session.id != session:
            self._answer(device, device, Forgotten(session))
            return []
        messages = peer.session.receive(packet, now)
        if peer is not current:
            if current:
                self.hang_up(current)
            self.peers[device] = self._offers.pop(device).peer
        self._active[peer] = None
        return [(peer, message) for message in messages]

    def _on_handshake(self, address: str, packet: Packet, now: float) -> None:
        if isinstance(packet, Join):
            application = packet.application
            if address == f"{application.invitation.id}/{application.device}":
                answer = _version_refusal(packet.protocol, packet.nonce) or answer_join(
                    packet, self._key, self._trust, self._devices
                )
                self._answer(address, application.device, answer)
        elif isinstance(packet, Hello):
            self._answer(
                address,
                address,
                _version_refusal(packet.protocol, packet.key) or self._welcome(address, packet, now),
            )

    def _welcome(self, device: str, hello: Hello, now: float) -> Welcome | Refused:
        if (offer := self._offers.get(device)) and offer.welcome.answers == hello.key:
            return offer.welcome
        if not (row := self._devices.get(device)):
            return Refused(hello.key, "The coordinator doesn't know this device. Enrol it again.")
        certificate = unpack(row.certificate, Certificate)
        hello.verify(certificate.application.identity, self._trust.fleet, device)
        if row.revoked:
            return Refused(hello.key, "This device has been revoked.")
        key = AgreementKey(self._entropy(KEY_BYTES))
        peer = Peer(
            device, certificate, frozenset(row.labels), Session(key, hello.key, role="coordinator", now=now)
        )
        self._offers[device] = _Offer(Welcome(hello.key, key.public), peer)
        return self._offers[device].welcome

    def _answer(self, address: str, device: str, answer: Welcome | Refused | Admitted | Forgotten) -> None:
        self._outbox.append((address, encode_packet(answer.signed(self._key, self._trust.fleet, device))))


def _version_refusal(protocol: int, answers: bytes) -> Refused | None:
    if protocol == PROTOCOL_VERSION:
        return None
    older = "the agent" if protocol < PROTOCOL_VERSION else "the coordinator"
    return Refused(
        answers,
        f"This agent speaks protocol {protocol} and the coordinator {PROTOCOL_VERSION}. Upgrade {older}.",
    )
