"""Keeps a session with the coordinator open."""

import logging

from edge_agent.core.errors import BadMessage, OverLimit
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import KEY_BYTES, AgreementKey, SigningKey
from edge_agent.core.protocol.handshake import (
    PROTOCOL_VERSION,
    Forgotten,
    Hello,
    Packet,
    Refused,
    Started,
    Welcome,
    decode_packet,
    encode_packet,
)
from edge_agent.core.protocol.messages import Message
from edge_agent.core.protocol.session import HEARTBEAT_SECONDS, SESSION_TIMEOUT, Session, session_id
from edge_agent.core.randomness import Entropy, jittered, spread_over
from edge_agent.transport.endpoint import Addressed, Endpoint

log = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 1.0, 120.0


class Connection:
    def __init__(
        self, identity: SigningKey, trust: Trust, entropy: Entropy, *, skips_crypto: bool = False
    ) -> None:
        """`skips_crypto` is for simulated devices: their greetings go unsigned and their frames unsealed."""
        self._signs = not skips_crypto
        self.session: Session | None = None
        self.refusal: str | None = None
        """Why the coordinator turned this device away, if it did."""
        self.spread = 1
        self._identity, self._trust, self._entropy = identity, trust, entropy
        self._hinted_at = -LAST_RETRY
        self.reset(0)

    @property
    def deadline(self) -> float:
        if not self.session:
            return self._hello_at
        stream = self.session.stream
        return (
            stream.deadline if stream.probing else min(stream.deadline, stream.last_heard + HEARTBEAT_SECONDS)
        )

    def reset(self, when: float) -> None:
        """Ends any session, and asks for a new one at that time."""
        self.session = None
        self._key = AgreementKey(self._entropy(KEY_BYTES))
        self._hello_at, self._retry = when, FIRST_RETRY

    def in_touch(self, now: float) -> bool:
        return self.session is not None and self.session.stream.unanswered_for(now) < 10

    def get_in_touch(self, when: float) -> None:
        if self.session:
            self.session.stream.probe(when)
        else:
            self._hello_at, self._retry = min(self._hello_at, when), FIRST_RETRY

    def receive(self, packet: bytes, now: float) -> list[Message]:
        try:
            if (wanted := session_id(packet)) is None:
                self._on_handshake(decode_packet(packet), now)
            elif self.session and self.session.id == wanted:
                return self.session.receive(packet, now)
        except OverLimit as excess:
            log.warning("The coordinator sent %s.", excess)
            self.reset(now + jittered(LAST_RETRY, self._entropy))
        except BadMessage as error:
            log.debug("Ignored %s", error)
        return []

    def expire(self, now: float) -> None:
        if self.session and now > self.session.stream.last_heard + SESSION_TIMEOUT:
            self.reset(now)

    def packets(self, now: float) -> list[bytes]:
        if self.session:
            stream = self.session.stream
            if not stream.probing and now >= stream.last_heard + HEARTBEAT_SECONDS:
                stream.probe(now)
            return self.session.packets(now)
        if now < self._hello_at:
            return []
        self._hello_at = now + jittered(self._retry, self._entropy)
        self._retry = min(2 * self._retry, LAST_RETRY)
        hello = Hello(PROTOCOL_VERSION, self._key.public)
        if self._signs:
            hello = hello.signed(self._identity, self._trust.fleet, self._identity.id)
        return [encode_packet(hello)]

    def _on_handshake(self, packet: Packet, now: float) -> None:
        signer = (self._trust.coordinator, self._trust.fleet, self._identity.id)
        match packet:
            case Welcome(answers=self._key.public) if not self.session:
                if self._signs:
                    packet.verify(*signer)
                self.session = Session(
                    self._key, packet.key, role="device", now=now, skips_crypto=not self._signs
                )
                self.refusal, self.spread = None, max(packet.spread, 1)
            case Refused(answers=self._key.public):
                packet.verify(*signer)
                self.reset(now + jittered(LAST_RETRY, self._entropy))
                self.refusal = packet.reason
            case Forgotten() if self.session and packet.session == self.session.id:
                packet.verify(*signer)
                self.reset(now)
            case Started() if now > self._hinted_at + 5:
                self._hinted_at = now
                self.get_in_touch(now + spread_over(self.spread, self._entropy))


class Knock(Endpoint):
    """An endpoint that asks for a session and never uses it, so an agent that is running keeps its own."""

    def __init__(self, identity: SigningKey, trust: Trust, entropy: Entropy) -> None:
        self.connection = Connection(identity, trust, entropy)
        self._address = identity.id

    @property
    def answered(self) -> bool:
        return bool(self.connection.session or self.connection.refusal)

    @property
    def deadline(self) -> float:
        return self.connection.deadline

    def connected(self, now: float) -> None:
        self.connection.get_in_touch(now)

    def receive(self, address: str, packet: bytes, now: float) -> None:
        self.connection.receive(packet, now)

    def poll(self, now: float) -> list[Addressed]:
        return [] if self.answered else [(self._address, packet) for packet in self.connection.packets(now)]
