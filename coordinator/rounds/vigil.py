"""Tells a device that has vanished from one that is busy, and from a network that is down."""

import math
from collections.abc import Collection

from coordinator.fleet.peer import Peer
from coordinator.fleet.switchboard import Switchboard
from edge_agent.core.protocol.session import SESSION_TIMEOUT

LONGEST_GRACE = 60


class Vigil:
    """A device may work for long, but not be silent for long: the agent answers probes meanwhile."""

    def __init__(self, switchboard: Switchboard, reply_timeout: float) -> None:
        self._switchboard, self._timeout = switchboard, reply_timeout
        self._back_by = -math.inf

    @property
    def excused_until(self) -> float:
        """After an outage, no device is late before this."""
        return self._back_by + self._timeout

    def suspects_outage(self, members: Collection[Peer], now: float, *, since: float) -> bool:
        """If no one answers, the broker or the coordinator's own link is more likely at fault than all."""
        hush = now - max([since, *(peer.session.stream.last_heard for peer in members)])
        if hush >= SESSION_TIMEOUT + self._timeout:
            self._back_by = -math.inf
            return False
        if hush < self._timeout / 2:
            return False
        for peer in members:
            self._switchboard.probe(peer, now)
        if hush >= self._timeout * 2 / 3:  # Devices back off, so they may take as long again to return.
            self._back_by = now + min(hush, LONGEST_GRACE)
        return True

    def is_lost(self, peer: Peer, now: float, *, asked_at: float) -> bool:
        silence = now - max(peer.session.stream.last_heard, asked_at)
        if silence >= self._timeout / 3:
            self._switchboard.probe(peer, now)
        return silence >= self._timeout and now >= self.excused_until

    def is_moving(self, peer: Peer, now: float) -> bool:
        return now - peer.session.stream.last_moved < self._timeout
