"""One device in one round: consent, download, work, then the sums."""

from collections.abc import Mapping
from contextlib import ExitStack

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.protocol.blobs import Blob, Download, Piece
from edge_agent.core.protocol.messages import NextSum, Reply, Request, RoundReply, Terms
from edge_agent.core.protocol.session import Session
from edge_agent.core.randomness import random_integer
from edge_agent.device.consent import check_terms
from edge_agent.device.contributor import Contributor
from edge_agent.device.equipment import Equipment
from edge_agent.device.workshop import Job


class Participation:
    """Its methods raise SitOut or BadMessage when the device must leave the round."""

    def __init__(self, terms: Terms, session: Session, equipment: Equipment, now: float) -> None:
        self.terms, self.session = terms, session
        self.downloads: dict[Blob, Download] = {}
        self._equipment = equipment
        self._began = now
        self._job: Job | None = None
        self._contributor: Contributor | None = None
        self._cleanup = ExitStack()
        self._entry = equipment.ledger.begin(
            task=terms.name, round=terms.round, kind=terms.work.kind, dataset=terms.work.data.name
        )

    @property
    def finished(self) -> bool:
        return self._contributor is not None and self._contributor.finished

    def begin(self, earlier: Mapping[Blob, Download]) -> None:
        """`earlier` holds the last round's downloads, whole or not."""
        workshop, ledger = self._equipment.workshop, self._equipment.ledger
        self.check_conditions()
        self.downloads = {blob: earlier.get(blob) or self._download(blob) for blob in self.terms.work.blobs}
        download_bytes = sum(download.blob.size for download in self._incomplete())
        used = ledger.bytes_today() if workshop.policy.daily_data_mb else 0
        check_terms(self.terms, workshop.policy, download_bytes=download_bytes, bytes_today=used)
        if (name := self.terms.work.data.name) not in workshop.datasets.names():
            workshop.datasets.describe(name)  # Raises, naming the files that it looked for.
        ledger.claim(self.terms)
        self._cleanup.enter_context(workshop.conditions.working())
        self._continue(self._incomplete())

    def take_piece(self, piece: Piece) -> None:
        if advanced := [download for download in self._incomplete() if download.add(piece)]:
            self._continue(advanced)

    def check_conditions(self) -> None:
        """Heat only pauses training. After an upload, the last small messages go out regardless."""
        blockers = self._equipment.workshop.conditions.blockers
        uploaded = self._contributor and self._contributor.mid_sum and not self.session.stream.backlogged
        if blockers and not uploaded and not (blockers == ("heat",) and self.downloads):
            raise SitOut(Reason.NOT_ELIGIBLE, f"The device is not eligible: {', '.join(blockers)}.")

    def check_work(self) -> None:
        if self._job and self._job.result.done() and not self._contributor:
            equipment = self._equipment
            self._contributor = Contributor(
                self._job.result.result(),
                self.terms,
                identity=equipment.identity,
                trust=equipment.trust,
                policy=equipment.workshop.policy,
                entropy=equipment.entropy,
                before_release=self._record_release,
            )
            self.answer(NextSum())

    def answer(self, request: Request) -> None:
        if not self._contributor:
            raise SitOut(Reason.UNSAFE_REQUEST, "The coordinator asked for a result before there was one.")
        self.reply(self._contributor.answer(request))

    def reply(self, body: Reply) -> None:
        self.session.send(RoundReply(self.terms.ticket, body))

    def stop(self) -> None:
        """Drops the round's secrets and calls off its work."""
        if self._job:
            self._job.cancel()
        self._job = self._contributor = None
        self._cleanup.close()

    def record(self, outcome: str, detail: str, *, bytes_up: int, bytes_down: int, now: float) -> None:
        self._equipment.ledger.amend(
            self._entry,
            outcome=outcome,
            detail=detail,
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            seconds=now - self._began,
        )

    def _download(self, blob: Blob) -> Download:
        shelf = self._equipment.shelf
        return Download(blob, shelf.find(self.terms.name, blob) if shelf else None)

    def _incomplete(self) -> list[Download]:
        return [download for download in self.downloads.values() if download.wanted]

    def _continue(self, downloads: list[Download]) -> None:
        for fetch in filter(None, (download.wanted for download in downloads)):
            self.session.send(fetch)
        if not self._incomplete():
            seed = random_integer(self._equipment.entropy)
            self._job = Job(self._equipment.workshop, self.terms, self.downloads, seed=seed)

    def _record_release(self) -> None:
        self._equipment.ledger.count_answer(self.terms)
        shared = f"{'masked' if self.terms.masking else 'unmasked'} {self.terms.work.shares}"
        self._equipment.ledger.amend(self._entry, shared=shared)
