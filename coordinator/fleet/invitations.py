"""Makes tokens, and admits the devices that bring them."""

from coordinator.home import Fleet
from coordinator.store.devices import Devices
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.certificates import Invitation, InvitationTerms, Trust, countersign
from edge_agent.core.protocol.handshake import Admitted, Join, Refused
from edge_agent.core.protocol.keys import KEY_BYTES, SigningKey
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import Entropy


def make_token(
    fleet: Fleet, authority: SigningKey, terms: InvitationTerms, policy: Policy, entropy: Entropy
) -> Token:
    key = SigningKey(entropy(KEY_BYTES))
    return Token(
        fleet.broker, fleet.trust, Invitation.issue(key.public, terms, authority), terms, key.secret, policy
    )


def answer_join(join: Join, key: SigningKey, trust: Trust, devices: Devices) -> Admitted | Refused:
    application = join.application
    application.verify(trust)
    join.verify(application.identity, trust.fleet, application.device)
    if not application.invitation.has_terms(join.terms):
        raise BadMessage("an invitation with altered terms")
    certificate = countersign(application, key)
    try:
        devices.admit(certificate, join.terms)
    except EdgefedError as refusal:
        return Refused(join.nonce, str(refusal))
    return Admitted(join.nonce, certificate.coordinator_signature)
