"""The running coordinator, as devices and the broker know it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from coordinator.home import Home
from coordinator.home.pki import Issuer
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.protocol.directions import Credential
from edge_agent.core.protocol.handshake import Signed
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import derive_key

Statement = TypeVar("Statement", bound=Signed)


@dataclass(frozen=True)
class Signatory:
    key: SigningKey
    trust: Trust
    issuer_certificate: bytes
    skips_crypto: bool = False

    @classmethod
    def of(cls, home: Home) -> "Signatory":
        fleet = home.fleet()
        return cls(home.coordinator_key(), fleet.trust, fleet.issuer)

    def sign(self, statement: Statement, device: str = EVERYONE) -> Statement:
        return statement.signed(self.key, self.trust.fleet, device)

    def client_chain(self, user: str, public: bytes) -> tuple[bytes, ...]:
        return Issuer(self.key).client(user, public), self.issuer_certificate

    def client_credential(self, user: str) -> Credential:
        key = self._key_for(user)
        return Credential(key.secret, self.client_chain(user, key.public))

    def broker_credential(self, hosts: Iterable[str]) -> Credential:
        key = self._key_for("broker")
        return Credential(key.secret, (Issuer(self.key).broker(hosts, key.public), self.issuer_certificate))

    def _key_for(self, role: str) -> SigningKey:
        """The broker isn't trusted, so its key must say nothing of the coordinator's."""
        return SigningKey(derive_key(self.key.secret, "tls", role))
