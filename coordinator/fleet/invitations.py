"""Makes tokens."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from coordinator.home import Fleet
from coordinator.home.pki import Issuer
from edge_agent.core.identity.certificates import Invitation, InvitationTerms
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import parse_settings

GRACE = timedelta(days=30)
"""An expired token can reach the coordinator for this long, to be told why it is refused."""


@dataclass(frozen=True)
class _PolicyFile:
    policy: Policy


def read_policy(path: Path | None) -> Policy:
    return parse_settings(path.read_bytes(), _PolicyFile, source=str(path)).policy if path else Policy()


def make_token(
    fleet: Fleet, authority: SigningKey, terms: InvitationTerms, policy: Policy, entropy: Entropy
) -> Token:
    key, broker = SigningKey(entropy(KEY_BYTES)), fleet.brokers[0]
    expires = datetime.fromtimestamp(terms.expires, UTC) + GRACE
    chain = (Issuer(authority).client(key.id, key.public, expires=expires),) if broker.mutual else ()
    return Token(
        broker, fleet.trust, Invitation.issue(key.public, terms, authority), terms, key.secret, policy, chain
    )
