"""The chain of trust: authority -> invitation -> device, countersigned by the coordinator.

The coordinator alone can't mint a device, since it holds no invitation's key. A token alone can't either,
so the countersignature is where uses and expiry are enforced.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from edge_agent.core.identity.keys import SigningKey, key_id, verify
from edge_agent.core.randomness import digest
from edge_agent.core.records import pack


@dataclass(frozen=True)
class Trust:
    """The two public keys that a device pins."""

    authority: bytes
    coordinator: bytes

    @cached_property
    def fleet(self) -> str:
        return key_id(self.authority)


@dataclass(frozen=True)
class InvitationTerms:
    """They travel with the token, so that an authority kept off the server can invite."""

    uses: int
    expires: float
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Invitation:
    key: bytes
    terms_digest: bytes
    authority_signature: bytes

    @classmethod
    def issue(cls, key: bytes, terms: InvitationTerms, authority: SigningKey) -> "Invitation":
        terms_digest = digest(pack(terms))
        return cls(key, terms_digest, authority.sign("invitation", key, terms_digest))

    @property
    def id(self) -> str:
        return key_id(self.key)

    def has_terms(self, terms: InvitationTerms) -> bool:
        return digest(pack(terms)) == self.terms_digest


@dataclass(frozen=True)
class Application:
    """A device's own key, endorsed by an invitation."""

    identity: bytes
    invitation: Invitation
    invitation_signature: bytes

    @cached_property
    def device(self) -> str:
        return key_id(self.identity)

    def verify(self, trust: Trust) -> None:
        _verify_invitation(self.invitation, trust.authority)
        verify(self.invitation.key, self.invitation_signature, "identity", trust.fleet, self.identity)


@dataclass(frozen=True)
class Certificate:
    application: Application
    coordinator_signature: bytes


def endorse(identity: bytes, invitation: Invitation, invitation_key: SigningKey, trust: Trust) -> Application:
    return Application(identity, invitation, invitation_key.sign("identity", trust.fleet, identity))


def countersign(application: Application, coordinator: SigningKey) -> Certificate:
    signature = coordinator.sign("admission", application.identity, application.invitation.key)
    return Certificate(application, signature)


@lru_cache(maxsize=64)  # Many devices share one.
def _verify_invitation(invitation: Invitation, authority: bytes) -> None:
    verify(authority, invitation.authority_signature, "invitation", invitation.key, invitation.terms_digest)


@lru_cache(maxsize=1024)  # The same peers meet round after round.
def verify_certificate(certificate: Certificate, trust: Trust) -> None:
    application = certificate.application
    application.verify(trust)
    parts = (application.identity, application.invitation.key)
    verify(trust.coordinator, certificate.coordinator_signature, "admission", *parts)
