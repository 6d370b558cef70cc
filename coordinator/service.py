"""The coordinator as an endpoint: it follows the store, and hands each message to what awaits it."""

import logging
import math
from dataclasses import replace

from coordinator.board import TaskBoard
from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.fleet.switchboard import Switchboard
from coordinator.fleet.transfers import TRANSFER_BYTES
from coordinator.home import Home
from coordinator.releases.distributor import Distributor
from coordinator.rounds.scheduler import Scheduler
from coordinator.store.store import Store
from edge_agent.core.errors import BadMessage
from edge_agent.core.masking.ring import Masker, apply_masks
from edge_agent.core.protocol.blobs import Fetch
from edge_agent.core.protocol.directions import BrokerAccess, Directions, fingerprint
from edge_agent.core.protocol.messages import CheckIn, Goodbye, Message, RoundReply
from edge_agent.core.randomness import Entropy
from edge_agent.transport.endpoint import Addressed, Endpoint

log = logging.getLogger(__name__)

SYNC_SECONDS = 0.25
"""How often the store is read for what commands have changed, and told how things stand."""
SCANNED_PER_SECOND = 5000
"""Work that waits looks through all who are online, and does so more rarely in a large fleet."""


class Coordinator(Endpoint):
    def __init__(
        self,
        home: Home,
        store: Store,
        entropy: Entropy,
        *,
        skip_crypto: bool = False,
        transfer_bytes: int = TRANSFER_BYTES,
        masker: Masker = apply_masks,
    ) -> None:
        """Only simulated devices go along with `skip_crypto`. A real one refuses to upload without masks."""
        epoch = store.begin_epoch()
        self._signatory = replace(Signatory.of(home), skips_crypto=skip_crypto)
        self._switchboard = Switchboard(
            self._signatory, store.devices, entropy, transfer_bytes=transfer_bytes
        )
        self._scheduler = Scheduler(self._switchboard, epoch, entropy, masker)
        self._board = TaskBoard(store, self._scheduler, self._signatory, entropy)
        self._distributor = Distributor(store, self._switchboard, self._scheduler, self._signatory, entropy)
        self._directions: Directions | None = None
        self._sync_at = self._scan_at = -math.inf

    @property
    def deadline(self) -> float:
        return min(self._sync_at, self._scheduler.deadline, self._switchboard.deadline)

    def direct(self, brokers: tuple[BrokerAccess, ...]) -> None:
        """Tells each device, now or when it next checks in, where the fleet is and where it is going."""
        if not self._directions or self._directions.brokers != brokers:
            self._directions = self._signatory.sign(Directions(brokers))
            for peer in self._switchboard.peers.values():
                self._send_directions(peer)

    def leave_broker(self, now: float) -> list[Addressed]:
        self._switchboard.end_sessions()
        return self._switchboard.packets(now)

    def connected(self, now: float) -> None:
        self._switchboard.announce()

    def receive(self, address: str, packet: bytes, now: float) -> None:
        for peer, message in self._switchboard.receive(address, packet, now):
            try:
                self._dispatch(peer, message, now)
            except BadMessage as error:
                log.debug("Ignored %s", error)

    def poll(self, now: float) -> list[Addressed]:
        if now >= self._sync_at:
            self.sync(now)
        self._scheduler.poll(now)
        return self._switchboard.packets(now)

    def sync(self, now: float) -> None:
        self._sync_at = now + SYNC_SECONDS
        self._switchboard.sync(now)
        self._board.sync(now)
        pause = len(self._switchboard.peers) / SCANNED_PER_SECOND
        if pause < SYNC_SECONDS or now >= self._scan_at:
            self._scan_at = now + pause
            self._distributor.sync(now)
            self._scheduler.look_again()

    def _send_directions(self, peer: Peer) -> None:
        if self._directions and peer.check_in.directions != fingerprint(self._directions.brokers):
            self._switchboard.send(peer, self._directions)

    def _dispatch(self, peer: Peer, message: Message, now: float) -> None:
        round_ = self._scheduler.round_of(peer)
        match message:
            case CheckIn():
                self._distributor.note_installs(peer, message)
                self._switchboard.check_in(peer, message)
                self._send_directions(peer)
                self._distributor.reconcile(peer)
            case Goodbye():
                self._switchboard.hang_up(peer)
            case Fetch() if round_ and round_.publisher.has(message.digest):
                round_.publisher.ask(peer, message, now)
            case Fetch():
                self._distributor.fetch(peer, message)
            case RoundReply(ticket, reply) if round_ and ticket == round_.ticket:
                round_.receive(peer, reply, now)
