"""The real coordinator, less the polling that only operators and real networks call for."""

import math
from dataclasses import replace

from coordinator.fleet.peer import Peer
from coordinator.home import Home
from coordinator.service import SYNC_SECONDS, Coordinator
from coordinator.store.store import Store
from edge_agent.core.protocol.messages import CheckIn, Message
from edge_agent.core.randomness import Entropy
from edge_agent.transport.endpoint import Addressed

LONGEST_SYNC = 300


class SimulatedCoordinator(Coordinator):
    """It looks at the store when a round ends with none to follow, and ever more rarely as it waits."""

    def __init__(self, home: Home, store: Store, entropy: Entropy, *, skip_crypto: bool) -> None:
        super().__init__(home, store, entropy, skip_crypto=skip_crypto)
        self._switchboard.session_timeout = math.inf  # Simulated devices send no heartbeats.
        self._waiting_since: float | None = None

    @property
    def attempts(self) -> int:
        """How many rounds have been started."""
        return self._scheduler.started

    @property
    def has_work(self) -> bool:
        return bool(self._scheduler.jobs)

    def is_busy(self, device: str) -> bool:
        peer = self._switchboard.peers.get(device)
        return bool(peer and self._scheduler.round_of(peer))

    def is_no_help(self, device: str, now: float) -> bool:
        """Whether work waits for devices, and this one is away or can't do it."""
        if self._waiting_since is None:
            return False
        peer = self._switchboard.peers.get(device)
        return not peer or any(job.obstacles(peer, now) for job in self._scheduler.jobs)

    def retire(self, device: str) -> None:
        """It finishes its round, and is chosen for no other."""
        if peer := self._switchboard.peers.get(device):
            peer.check_in = replace(peer.check_in, blockers=("already drawn",))

    def forget(self, device: str) -> None:
        if peer := self._switchboard.peers.get(device):
            self._switchboard.hang_up(peer)

    def poll(self, now: float) -> list[Addressed]:
        packets = super().poll(now)
        if any(job.running for job in self._scheduler.jobs):
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since, self._sync_at = now, min(self._sync_at, now + SYNC_SECONDS)
        return packets

    def sync(self, now: float) -> None:
        super().sync(now)
        waited = 0 if self._waiting_since is None else now - self._waiting_since
        busy = any(job.running for job in self._scheduler.jobs)
        self._sync_at = now + (LONGEST_SYNC if busy else min(max(waited / 8, SYNC_SECONDS), LONGEST_SYNC))

    def _dispatch(self, peer: Peer, message: Message, now: float) -> None:
        super()._dispatch(peer, message, now)
        if isinstance(message, CheckIn):
            self._scheduler.look_again()
