"""Answers the packets that come outside a session: it enrols devices, and offers them sessions."""

import math

from coordinator.fleet.door import Door
from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.store.devices import Devices
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.identity.certificates import Certificate, countersign
from edge_agent.core.identity.keys import KEY_BYTES, AgreementKey
from edge_agent.core.protocol.handshake import (
    MAX_HANDSHAKE_BYTES,
    MAX_HANDSHAKE_ITEMS,
    PROTOCOL_VERSION,
    Admitted,
    Hello,
    Join,
    Opening,
    Refused,
    Welcome,
    decode_packet,
)
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.session import HEARTBEAT_SECONDS, Session
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import peek, unpack

RETURNS_PER_SECOND = 200
"""After an outage. Each costs the broker a TLS handshake, and the coordinator a session."""
RECOUNT_SECONDS = 60
REVOKED = (
    "This device has been revoked. To join again, run `edge-agent enroll --new-identity` with a new token."
)


class Reception:
    def __init__(self, signatory: Signatory, devices: Devices, entropy: Entropy) -> None:
        self.offers: dict[str, Peer] = {}
        """Sessions that haven't been used yet. One may come of a replayed Hello, so it displaces nothing."""
        self._signatory, self._devices, self._entropy = signatory, devices, entropy
        self.door = Door()
        self._spread, self._counted_at = 1, -math.inf

    def answer(self, address: str, data: bytes, now: float) -> Admitted | Welcome | Refused:
        if len(data) > MAX_HANDSHAKE_BYTES:
            raise BadMessage("an oversized handshake")
        opening = peek(data, Opening, most_items=MAX_HANDSHAKE_ITEMS)
        if opening.protocol != PROTOCOL_VERSION:
            older = "the agent" if opening.protocol < PROTOCOL_VERSION else "the coordinator"
            versions = (
                f"This agent speaks protocol {opening.protocol} and the coordinator {PROTOCOL_VERSION}."
            )
            return Refused(opening.nonce, f"{versions} Upgrade {older}.")
        match decode_packet(data):
            case Join(application=application) as join if (
                address == f"{application.invitation.id}/{application.device}"
            ):
                return self._admit(join)
            case Hello() as hello:
                return self._welcome(address, hello, now)
        raise BadMessage("a handshake in the wrong place")

    def forget_offers(self, *, before: float) -> None:
        self.offers = {
            device: peer for device, peer in self.offers.items() if peer.session.stream.last_heard > before
        }

    def _admit(self, join: Join) -> Admitted | Refused:
        application, trust = join.application, self._signatory.trust
        application.verify(trust)
        join.verify(application.identity, trust.fleet, application.device)
        if not application.invitation.has_terms(join.terms):
            raise BadMessage("an invitation with altered terms")
        certificate = countersign(application, self._signatory.key)
        try:
            self._devices.admit(certificate, join.terms)
        except EdgefedError as refusal:
            return Refused(join.nonce, str(refusal))
        chain = self._signatory.client_chain(application.device, application.identity)
        return Admitted(join.nonce, certificate.coordinator_signature, chain)

    def _welcome(self, device: str, hello: Hello, now: float) -> Welcome | Refused:
        if (offer := self.offers.get(device)) and offer.welcome.answers == hello.nonce:
            return offer.welcome
        if not (row := self._devices.standing(device)):
            return Refused(hello.nonce, "The coordinator doesn't know this device. Enrol it again.")
        certificate = unpack(row.certificate, Certificate)
        if not self._signatory.skips_crypto:
            hello.verify(certificate.application.identity, self._signatory.trust.fleet, device)
        if row.revoked:
            return Refused(hello.nonce, REVOKED)
        if reason := self.door.reason_to_refuse(device, now):
            return Refused(hello.nonce, reason)
        key = AgreementKey(self._entropy(KEY_BYTES))
        welcome = Welcome(hello.nonce, key.public, self._spread_at(now))
        session = Session(
            key, hello.nonce, role="coordinator", now=now, skips_crypto=self._signatory.skips_crypto
        )
        self.offers[device] = Peer(
            device, certificate, frozenset(row.labels), welcome, session, CheckIn("", "")
        )
        return welcome

    def _spread_at(self, now: float) -> int:
        if now >= self._counted_at + RECOUNT_SECONDS:
            seconds = math.ceil(self._devices.count_with(()) / RETURNS_PER_SECOND)
            self._spread, self._counted_at = min(seconds, HEARTBEAT_SECONDS), now
        return self._spread
