"""A device as the coordinator sees it."""

import math
from dataclasses import dataclass

from edge_agent.core.identity.certificates import Certificate
from edge_agent.core.protocol.handshake import Welcome
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.session import Session

UNRESPONSIVE_SECONDS = 15


@dataclass(eq=False)
class Peer:
    """It lasts for one session. A device that opens another becomes a new peer."""

    id: str
    certificate: Certificate
    labels: frozenset[str]
    welcome: Welcome
    session: Session
    check_in: CheckIn
    gone: bool = False
    silent_since: float = -math.inf
    """When it last failed to answer. It isn't asked again until it has been heard from."""

    @property
    def silent(self) -> bool:
        return self.session.stream.last_heard <= self.silent_since

    def unresponsive(self, now: float) -> bool:
        return self.silent or self.session.stream.unanswered_for(now) > UNRESPONSIVE_SECONDS
