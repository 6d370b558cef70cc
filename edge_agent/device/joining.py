"""Trades a token for a certificate."""

import logging

from edge_agent.core.errors import BadMessage
from edge_agent.core.identity.certificates import Certificate, endorse
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.protocol.handshake import (
    PROTOCOL_VERSION,
    Admitted,
    Join,
    Refused,
    decode_packet,
    encode_packet,
)
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import Entropy, jittered
from edge_agent.transport.endpoint import Addressed, Endpoint

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 2.0, 60.0
"""A silent coordinator may only be busy with other applicants, and each repeat adds to its work."""


class Applicant(Endpoint):
    """An endpoint that asks to join until it has `certificate` or `refusal`."""

    def __init__(self, identity: SigningKey, token: Token, entropy: Entropy) -> None:
        self.certificate: Certificate | None = None
        self.tls_chain: tuple[bytes, ...] = ()
        self.refusal: str | None = None
        self._entropy, self._ask_at, self._retry = entropy, 0.0, FIRST_RETRY
        self.address = f"{token.invitation.id}/{identity.id}"
        self._signer = (token.trust.coordinator, token.trust.fleet, identity.id)
        application = endorse(identity.public, token.invitation, SigningKey(token.secret), token.trust)
        self._join = Join(PROTOCOL_VERSION, entropy(16), application, token.terms).signed(
            identity, token.trust.fleet, identity.id
        )

    @property
    def deadline(self) -> float:
        return self._ask_at

    @property
    def answered(self) -> bool:
        return bool(self.certificate or self.refusal)

    def connected(self, now: float) -> None:
        self._ask_at = now

    def receive(self, address: str, packet: bytes, now: float) -> None:
        try:
            match answer := decode_packet(packet):
                case Admitted(answers=self._join.nonce):
                    answer.verify(*self._signer)
                    self.certificate = Certificate(self._join.application, answer.coordinator_signature)
                    self.tls_chain = answer.tls_chain
                case Refused(answers=self._join.nonce):
                    answer.verify(*self._signer)
                    self.refusal = answer.reason
        except BadMessage as error:
            log.debug("Ignored %s", error)

    def poll(self, now: float) -> list[Addressed]:
        if now < self._ask_at or self.answered:
            return []
        self._ask_at = now + jittered(self._retry, self._entropy)
        self._retry = min(2 * self._retry, LAST_RETRY)
        return [(self.address, encode_packet(self._join))]
