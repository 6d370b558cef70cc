"""The device as an endpoint: it checks in, and takes part in one round at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.protocol.blobs import Blob, Download, Piece
from edge_agent.core.protocol.directions import BrokerAccess, Directions, fingerprint
from edge_agent.core.protocol.handshake import COPIED, PROTOCOL_VERSION
from edge_agent.core.protocol.messages import CheckIn, Decline, Dismiss, Goodbye, Message, RoundRequest, Terms
from edge_agent.core.protocol.offers import Offer
from edge_agent.core.protocol.publication import PUBLICATION_MARK
from edge_agent.core.protocol.session import Session
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.device.connection import Connection
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.device.installer import Installer
from edge_agent.device.participation import Participation
from edge_agent.transport.endpoint import Addressed

log = logging.getLogger(__name__)


class Device:
    def __init__(
        self, equipment: Equipment, profile: CheckIn, brokers: tuple[BrokerAccess, ...] = ()
    ) -> None:
        self.brokers = brokers
        """As the coordinator last named them."""
        self.id = equipment.identity.id
        self.connection = Connection(
            equipment.identity, equipment.trust, equipment.entropy, skips_crypto=equipment.skips_crypto
        )
        self.round: Participation | None = None
        self.rounds_joined = 0
        self.downloads: dict[Blob, Download] = {}
        """The last round's, in case the next needs the same."""
        self._equipment = equipment
        self._profile = replace(
            profile,
            boot=equipment.entropy(8),
            starts=equipment.ledger.count_start(),
            min_cohort=equipment.workshop.policy.min_cohort,
        )
        self._checked_in: tuple[object, ...] | None = None
        self._refusal: str | None = None
        self._installer = Installer(equipment, equipment.shelf) if equipment.shelf else None
        self._outbox: list[bytes] = []
        self._traffic_before = (0, 0)

    @property
    def deadline(self) -> float:
        return self.connection.deadline

    @property
    def idle(self) -> bool:
        return not self.round and not (self._installer and self._installer.busy)

    @property
    def channels(self) -> frozenset[str]:
        return self.round.fetcher.channels if self.round else frozenset()

    @property
    def spread(self) -> float:
        """Over how many seconds to return after an outage. A round can't wait long, and has few devices."""
        return 1 if self.round else self.connection.spread

    def drop_downloads(self, now: float) -> None:
        """Gives their memory back, except during an outage: the same round may follow it."""
        if self.connection.in_touch(now):
            self.downloads = {}

    def connected(self, now: float) -> None:
        self.connection.get_in_touch(now)

    def receive(self, address: str, packet: bytes, now: float) -> None:
        session = self.connection.session
        if packet.startswith(PUBLICATION_MARK):
            if self.round:
                self.round.fetcher.take_published(packet, now)
            return
        if session and not self.round:
            self._traffic_before = (session.bytes_sent, session.bytes_received)
        for message in self.connection.receive(packet, now):
            assert session
            with self._leaving_on_failure(now):
                self._dispatch(message, session, now)

    def poll(self, now: float) -> list[Addressed]:
        self.connection.expire(now)
        if self.round and self.round.session is not self.connection.session:
            self._leave("dismissed", "Lost touch with the coordinator.", now)
        if self._installer:
            self._installer.poll(self.connection.session, now)
        self._check_in()
        with self._leaving_on_failure(now):
            if self.round:
                self.round.check_conditions()
                self.round.check_work(now)
        self._leave_if_finished(now)
        self._flush(now)
        packets, self._outbox = self._outbox, []
        return [(self.id, packet) for packet in packets]

    def say_goodbye(self, now: float) -> list[Addressed]:
        """Spares the coordinator a wait for a device that is leaving this broker."""
        self._leave("dismissed", "The agent stopped or moved to another broker.", now)
        if self.connection.session:
            self.connection.session.send(Goodbye())
        packets = self.poll(now)
        self.connection.reset(now)
        return packets

    def _dispatch(self, message: Message, session: Session, now: float) -> None:
        match message:
            case RoundRequest(body=Terms() as terms):
                self._join(terms, session, now)
            case Directions(brokers) if brokers:
                message.verify(self._equipment.trust.coordinator, self._equipment.trust.fleet, EVERYONE)
                self.brokers = brokers
            case Offer() if self._installer:
                message.verify(self._equipment.trust.coordinator, self._equipment.trust.fleet, EVERYONE)
                self._installer.take_offer(message, session, now)
            case Piece():
                if self._installer:
                    self._installer.take_piece(message)
                if self.round:
                    self.round.fetcher.take_piece(message)
            case RoundRequest(ticket, Dismiss()) if self.round and ticket == self.round.terms.ticket:
                self._leave("dismissed", "The round went on or ended without this device.", now)
            case RoundRequest(ticket, request) if self.round and ticket == self.round.terms.ticket:
                self.round.answer(request)
                self._leave_if_finished(now)

    def _join(self, terms: Terms, session: Session, now: float) -> None:
        trust = self._equipment.trust
        self._leave("dismissed", "The coordinator moved on to another round.", now)
        self.round = Participation(terms, session, self._equipment, now)
        if not self._equipment.skips_crypto:
            terms.verify(trust.coordinator, trust.fleet, EVERYONE)
        if terms.protocol != PROTOCOL_VERSION:
            raise BadMessage("terms of another protocol version")
        self.round.begin(self.downloads)
        self.downloads = dict(self.round.fetcher.downloads)
        self.rounds_joined += 1
        self._equipment.notify(
            Event("round_started", f"Taking part in {terms.work.kind}.", terms.name, terms.round)
        )

    @contextmanager
    def _leaving_on_failure(self, now: float) -> Iterator[None]:
        try:
            yield
        except SitOut as refusal:
            self._leave("sat_out", str(refusal), now, refusal.reason)
        except BadMessage as request:
            self.downloads = {}
            self._leave("sat_out", f"Refused {request}.", now, Reason.UNSAFE_REQUEST)
        except Exception as error:  # A full disk, or a fault in an application's dataset, costs one round.
            log.debug("The round failed.", exc_info=True)
            self._leave("sat_out", f"The round failed: {error!r:.500}", now, Reason.DEVICE_ERROR)

    def _leave_if_finished(self, now: float) -> None:
        if self.round and self.round.finished and not self.round.session.stream.backlogged:
            self._leave("round_finished", "Contributed to the sum.", now)

    def _flush(self, now: float) -> None:
        self._outbox += self.connection.packets(now)

    def _leave(
        self,
        how: Literal["round_finished", "sat_out", "dismissed"],
        why: str,
        now: float,
        reason: Reason | None = None,
    ) -> None:
        if (left := self.round) is None:
            return
        self.round, session = None, left.session
        left.stop()
        self._flush(now)
        if session.stream.backlogged and session is self.connection.session:
            self.connection.reset(now)  # The only way to call off an upload.
        elif reason:
            left.reply(Decline(reason))
            self._flush(now)
        sent, received = self._traffic_before
        self._traffic_before = (session.bytes_sent, session.bytes_received)
        outcome = reason or ("contributed" if how == "round_finished" else how)
        left.record(
            outcome,
            why,
            bytes_up=session.bytes_sent - sent,
            bytes_down=session.bytes_received - received,
            now=now,
        )
        self._equipment.notify(Event(how, why, left.terms.name, left.terms.round, reason))

    def _check_in(self) -> None:
        session, notify = self.connection.session, self._equipment.notify
        if self.connection.refusal != self._refusal:
            self._refusal = self.connection.refusal
            if self._refusal:
                notify(Event("refused", self._refusal))
            if self._refusal == COPIED:
                self._equipment.ledger.mark_copy(True)
        if not session:
            return
        blockers = self._equipment.workshop.conditions.blockers
        if not self._checked_in or self._checked_in[0] is not session:
            notify(Event("connected", "In touch with the coordinator."))
        models = self._installer.models if self._installer else {}
        if (state := (session, blockers, self.brokers, models)) != self._checked_in:
            self._checked_in = state
            session.send(
                replace(self._profile, blockers=blockers, directions=fingerprint(self.brokers), models=models)
            )
