"""The one line that a device needs to join a fleet."""

import base64
import binascii
from dataclasses import dataclass

from edge_agent.core.errors import EdgefedError
from edge_agent.core.identity.certificates import Invitation, InvitationTerms, Trust
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.randomness import digest
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import require

_PREFIX = "edgefed1_"  # The digit is the format's version.
_CHECK_BYTES = 4


@dataclass(frozen=True)
class Token:
    broker: BrokerAccess
    trust: Trust
    invitation: Invitation
    terms: InvitationTerms
    secret: bytes
    """The invitation's private key."""
    policy: Policy
    tls_chain: tuple[bytes, ...] = ()
    """Lets the holder into the broker, on the invitation's own topics."""

    def __str__(self) -> str:
        body = pack(self)
        return _PREFIX + base64.urlsafe_b64encode(body + digest(body)[:_CHECK_BYTES]).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "Token":
        text = "".join(text.split()).strip("\ufeff\"'")  # Terminals and mail wrap long lines.
        require(
            text.startswith(_PREFIX),
            f"That is not a token for this version of edgefed: it should start with {_PREFIX}. "
            "`edgefed invite` prints one.",
        )
        try:
            data = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        except (binascii.Error, ValueError):
            data = b""
        body, check = data[:-_CHECK_BYTES], data[-_CHECK_BYTES:]
        if digest(body)[:_CHECK_BYTES] != check:
            raise EdgefedError("The token is mistyped or cut short. Copy the whole of it again.")
        return unpack(body, cls)
