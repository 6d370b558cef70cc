"""How to reach the fleet's broker."""

from dataclasses import dataclass

from edge_agent.core.protocol.handshake import Signed
from edge_agent.core.randomness import digest
from edge_agent.core.records import pack


@dataclass(frozen=True)
class BrokerAccess:
    url: str
    authorities: bytes = b""
    """Under TLS, the DER certificates to trust. With none, the system's are trusted."""
    mutual: bool = False
    """Whether the broker knows its clients by certificates from the fleet's authority."""


@dataclass(frozen=True)
class Credential:
    """A client's or server's side of TLS."""

    secret: bytes
    chain: tuple[bytes, ...]


@dataclass(frozen=True)
class Directions(Signed):
    """The broker in use and, during a move, the next one. A device tries them in turn."""

    purpose = "directions"
    brokers: tuple[BrokerAccess, ...]


def fingerprint(brokers: tuple[BrokerAccess, ...]) -> bytes:
    return digest(*map(pack, brokers))[:8]
