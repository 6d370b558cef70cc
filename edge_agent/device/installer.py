"""Carries out the coordinator's offers: download, verify, test-run, swap."""

from concurrent.futures import Future
from dataclasses import replace

from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.protocol.blobs import Fetch, Piece
from edge_agent.core.protocol.offers import DOWNLOAD_CONDITIONS, Edition, ModelStatus, Offer
from edge_agent.core.protocol.session import Session
from edge_agent.device.consent import check_download, check_memory
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.state.shelf import Receipt, Shelf
from edge_agent.training.inference import InferenceModel

MAX_TRIALS = 3
"""A model that keeps killing the agent in its test run is given up on."""
RETRY_SECONDS = 600


class Installer:
    def __init__(self, equipment: Equipment, shelf: Shelf) -> None:
        self.models = {
            name: ModelStatus(receipt.sequence, receipt.version) for name, receipt in shelf.receipts().items()
        }
        """Replaced, never changed, so that a change is easy to see."""
        self._equipment, self._shelf = equipment, shelf
        self._installs: dict[str, _Install] = {}
        self._waiting: dict[str, tuple[Offer, Session, float]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._installs or self._waiting)

    def take_offer(self, offer: Offer, session: Session, now: float) -> None:
        self._waiting[offer.name] = (offer, session, now)

    def take_piece(self, piece: Piece) -> None:
        for install in self._installs.values():
            install.take_piece(piece)

    def poll(self, session: Session | None, now: float) -> None:
        for name, (offer, offered_in, not_before) in list(self._waiting.items()):
            running = self._installs.get(name)
            swapping = running and running.job
            if now >= not_before and not swapping:
                del self._waiting[name]
                if offered_in is session and offer.sequence > self.models.get(name, ModelStatus()).sequence:
                    self._installs[name] = _Install(offer, offered_in, self._equipment, self._shelf)
        for name, install in list(self._installs.items()):
            if (install.session is not session and not install.job) or self._advance(install, now):
                del self._installs[name]  # The next session brings the offer again, if it still stands.
                if name in self._waiting and self._waiting[name][2] <= now:
                    self.poll(session, now)

    def _advance(self, install: "_Install", now: float) -> bool:
        """Returns whether it is over."""
        offer = install.offer
        try:
            if not (receipt := install.advance()):
                return False
        except Exception as error:  # Whatever it was, the working model stays and the agent goes on.
            reason = error.reason if isinstance(error, SitOut) else Reason.DEVICE_ERROR
            status = replace(
                self.models.get(offer.name, ModelStatus()), failed_sequence=offer.sequence, problem=reason
            )
            event = Event("install_failed", f"Kept the working model: {error}", offer.name, reason=reason)
            if reason not in (Reason.BAD_PLAN, Reason.POLICY):
                self._waiting.setdefault(offer.name, (offer, install.session, now + RETRY_SECONDS))
        else:
            status = ModelStatus(receipt.sequence, receipt.version)
            event = Event(
                "installed",
                f"Installed version {receipt.version}." if receipt.version else "Withdrawn.",
                offer.name,
            )
        install.record(event.reason or "installed", event.message)
        self.models = self.models | {offer.name: status}
        self._equipment.notify(event)
        return True


class _Install:
    def __init__(self, offer: Offer, session: Session, equipment: Equipment, shelf: Shelf) -> None:
        self.offer, self.session = offer, session
        self.job: Future[Receipt] | None = None
        self._equipment, self._workshop, self._shelf = equipment, equipment.workshop, shelf
        self._begun = False
        self._asked: Fetch | None = None
        self._arrived: Piece | None = None
        self._downloaded = 0
        version = offer.edition.version if offer.edition else 0
        self._entry = equipment.ledger.begin(task=offer.name, round=version, kind="install", dataset="")

    def take_piece(self, piece: Piece) -> None:
        if piece.data and Fetch(piece.digest, piece.offset) == self._asked:
            self._arrived = piece

    def advance(self) -> Receipt | None:
        edition = self.offer.edition
        if not self._begun:
            self._begun = True
            content = edition and self._shelf.find(self.offer.name, edition.blob)
            if content or not edition:  # A rollback needs no network.
                self.job = self._workshop.runner(lambda: self._shelf.put(self.offer, content or None))
            else:
                self._approve(edition)
        if edition and not self.job:
            self._download(edition)
        return self.job.result() if self.job and self.job.done() else None

    def record(self, outcome: str, detail: str) -> None:
        self._equipment.ledger.amend(self._entry, outcome=outcome, detail=detail)

    def _approve(self, edition: Edition) -> None:
        blob = edition.blob
        check_download(blob.size, self._workshop.policy)
        check_memory(3 * blob.inflated_size, self._workshop.policy)
        self._workshop.conditions.require_room(
            memory_bytes=3 * blob.inflated_size, disk_bytes=3 * blob.inflated_size
        )
        self._partial = self._shelf.partial(self.offer.name, blob)

    def _download(self, edition: Edition) -> None:
        if piece := self._arrived:
            self._asked = self._arrived = None
            with self._partial.open("ab") as file:
                file.write(piece.data)
            self._downloaded += len(piece.data)
            self._equipment.ledger.amend(self._entry, bytes_down=self._downloaded)
        if self._asked:
            return
        offset = self._partial.stat().st_size if self._partial.exists() else 0
        if offset >= edition.blob.size:
            self.job = self._workshop.runner(lambda: self._test_and_swap(edition))
        elif DOWNLOAD_CONDITIONS.isdisjoint(self._workshop.conditions.blockers):
            self._asked = Fetch(edition.blob.digest, offset)
            self.session.send(self._asked)

    def _test_and_swap(self, edition: Edition) -> Receipt:
        try:
            content = edition.blob.open(self._partial.read_bytes())
        except BadMessage:
            self._partial.unlink()
            raise
        trials = self._partial.with_suffix(".trials")
        with trials.open("ab") as tally:
            if tally.tell() >= MAX_TRIALS:
                raise SitOut(Reason.BAD_PLAN, f"The model failed its test run {MAX_TRIALS} times.")
            tally.write(b"|")
        InferenceModel(content, edition.interface).try_out()
        trials.unlink()
        return self._shelf.put(self.offer, content)
