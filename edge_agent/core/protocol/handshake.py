"""The few packets that travel outside a session: enrolment, and opening a session.

Each answer is signed together with what it answers, so a recording of it is of no use later.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from edge_agent.core.errors import BadMessage
from edge_agent.core.identity.certificates import Application, InvitationTerms
from edge_agent.core.identity.keys import SigningKey, verify
from edge_agent.core.records import pack, tag_union, unpack

PROTOCOL_VERSION = 1
MAX_HANDSHAKE_BYTES, MAX_HANDSHAKE_ITEMS = 16_384, 1024
COPIED = (
    "Another device has this one's identity, so its home was copied or restored. "
    "Run `edge-agent enroll --new-identity` with a new token."
)


@dataclass(frozen=True, kw_only=True)
class Signed:
    """A record whose signature covers its kind, its other fields, the fleet and the device concerned."""

    purpose: ClassVar[str]
    signature: bytes = b""

    def signed(self, key: SigningKey, fleet: str, device: str) -> Self:
        return replace(self, signature=key.sign(self.purpose, fleet, device, self._body()))

    def verify(self, public_key: bytes, fleet: str, device: str) -> None:
        verify(public_key, self.signature, self.purpose, fleet, device, self._body())

    def _body(self) -> bytes:
        return pack(replace(self, signature=b""))


@dataclass(frozen=True)
class Opening:
    """What a Join or a Hello holds in every protocol version, so that any agent can be told of a mismatch."""

    protocol: int
    nonce: bytes


@dataclass(frozen=True)
class Join(Opening, Signed):
    purpose = "join"
    application: Application
    terms: InvitationTerms


@dataclass(frozen=True)
class Admitted(Signed):
    purpose = "admitted"
    answers: bytes
    coordinator_signature: bytes
    tls_chain: tuple[bytes, ...]


@dataclass(frozen=True)
class Hello(Opening, Signed):
    """Its nonce is the device's fresh X25519 key."""

    purpose = "hello"


@dataclass(frozen=True)
class Welcome(Signed):
    purpose = "welcome"
    answers: bytes
    key: bytes
    spread: int = 1
    """After an outage, the fleet's devices should return over this many seconds."""


@dataclass(frozen=True)
class Refused(Signed):
    """Turns a Join or a Hello away, or ends the session that came of it. Its form must never change."""

    purpose = "refused"
    answers: bytes
    reason: str


@dataclass(frozen=True)
class Forgotten(Signed):
    """The coordinator no longer knows this session, most likely because it restarted."""

    purpose = "forgotten"
    session: bytes


@dataclass(frozen=True)
class Started:
    """A hint to get in touch early. It needs no signature, since that is all it can cause."""


Packet = Join | Admitted | Hello | Welcome | Refused | Forgotten | Started
tag_union(Packet)


def encode_packet(packet: Packet) -> bytes:
    return pack(packet, Packet)


def decode_packet(data: bytes) -> Packet:
    if len(data) > MAX_HANDSHAKE_BYTES:
        raise BadMessage("an oversized handshake")
    packet: Packet = unpack(data, Packet, most_items=MAX_HANDSHAKE_ITEMS)
    return packet
