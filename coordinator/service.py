"""The coordinator as an endpoint: it follows the store's tasks, and hands each message to what awaits it."""

import logging
import math

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.fleet.switchboard import Switchboard
from coordinator.home import Home
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.training import TrainingJob
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.protocol.blobs import Fetch
from edge_agent.core.protocol.directions import BrokerAccess, Directions, fingerprint
from edge_agent.core.protocol.messages import CheckIn, Goodbye, Message, RoundReply
from edge_agent.core.randomness import Entropy
from edge_agent.transport.endpoint import Addressed

log = logging.getLogger(__name__)

SYNC_SECONDS = 0.25
"""How often the store is read for what commands have changed, and told how things stand."""


class Coordinator:
    def __init__(self, home: Home, store: Store, entropy: Entropy) -> None:
        self._store, self._entropy = store, entropy
        self._signatory = Signatory.of(home)
        self.switchboard = Switchboard(self._signatory, store.devices, entropy)
        self._scheduler = Scheduler(self.switchboard, store.begin_epoch(), entropy)
        self.jobs: dict[str, TrainingJob] = {}
        self._sync_at = -math.inf
        self._directions: Directions | None = None

    @property
    def deadline(self) -> float:
        return min(self._sync_at, self._scheduler.deadline, self.switchboard.deadline)

    def direct(self, brokers: tuple[BrokerAccess, ...]) -> None:
        """Tells each device, now or when it next checks in, where the fleet is and where it is going."""
        if not self._directions or self._directions.brokers != brokers:
            self._directions = self._signatory.sign(Directions(brokers))
            for peer in self.switchboard.peers.values():
                self._send_directions(peer)

    def connected(self, now: float) -> None:
        self.switchboard.announce()

    def receive(self, address: str, packet: bytes, now: float) -> None:
        for peer, message in self.switchboard.receive(address, packet, now):
            try:
                self._dispatch(peer, message, now)
            except BadMessage as error:
                log.debug("Ignored %s", error)

    def poll(self, now: float) -> list[Addressed]:
        if now >= self._sync_at:
            self.sync(now)
        self._scheduler.poll(now)
        return self.switchboard.packets(now)

    def sync(self, now: float) -> None:
        self._sync_at = now + SYNC_SECONDS
        self.switchboard.sync(now)
        rows = {row.id: row for row in self._store.tasks.running()}
        for task_id in [task_id for task_id, job in self.jobs.items() if job.done or task_id not in rows]:
            job = self.jobs.pop(task_id)
            self._scheduler.remove(job)
            self._store.tasks.change(task_id, while_in=list(State), sat_out=job.sat_out)
        for row in rows.values():
            self._follow(row)
        self._scheduler.look_again()

    def _follow(self, row: TaskRow) -> None:
        tasks = self._store.tasks
        if not (job := self.jobs.get(row.id)):
            try:
                job = self.jobs[row.id] = TrainingJob(row, tasks, self._signatory, self._entropy)
            except (EdgefedError, OSError) as error:  # One task's damaged files mustn't stop the others.
                tasks.change(row.id, while_in=[State.RUNNING], state=State.PAUSED, detail=str(error))
                return
            self._scheduler.add(job)
        job.rounds = row.rounds
        detail = job.round.waiting_for if job.round else job.waiting_for
        if (detail, job.sat_out) != (row.detail, row.sat_out):
            tasks.change(row.id, while_in=[State.RUNNING], detail=detail, sat_out=job.sat_out)

    def _send_directions(self, peer: Peer) -> None:
        if self._directions and peer.check_in.directions != fingerprint(self._directions.brokers):
            self.switchboard.send(peer, self._directions)

    def _dispatch(self, peer: Peer, message: Message, now: float) -> None:
        round_ = self._scheduler.round_of(peer)
        match message:
            case CheckIn():
                self.switchboard.check_in(peer, message)
                self._send_directions(peer)
            case Goodbye():
                self.switchboard.hang_up(peer)
            case Fetch(digest, offset) if round_ and digest in round_.parcels:
                self.switchboard.send(peer, round_.parcels[digest].piece(offset))
            case RoundReply(ticket, reply) if round_ and ticket == round_.ticket:
                round_.receive(peer, reply, now)
