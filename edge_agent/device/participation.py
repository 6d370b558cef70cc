"""One device in one round: consent, download, work, then the sums."""

from collections.abc import Mapping
from contextlib import ExitStack

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.protocol.blobs import Blob, Download
from edge_agent.core.protocol.messages import NextSum, Reply, Request, RoundReply, Terms
from edge_agent.core.protocol.session import Session
from edge_agent.core.protocol.work import OnPlan
from edge_agent.core.randomness import SEED_BYTES, seeded
from edge_agent.device.consent import check_budget, check_terms
from edge_agent.device.contributor import Contributor
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.device.fetcher import Fetcher
from edge_agent.device.job import Job


class Participation:
    """Its methods raise SitOut or BadMessage when the device must leave the round."""

    def __init__(self, terms: Terms, session: Session, equipment: Equipment, now: float) -> None:
        self.terms, self.session = terms, session
        self.fetcher = Fetcher(terms, session, {})
        self._equipment, self._workshop, self._ledger = equipment, equipment.workshop, equipment.ledger
        self._began = now
        self._entropy, self._key_entropy = (seeded(equipment.entropy(SEED_BYTES)) for _ in range(2))
        self._held = self._workshop.held_model(terms.task) if isinstance(terms.work, OnPlan) else None
        self._working = False
        self._job: Job | None = None
        self._contributor: Contributor | None = None
        self._cleanup = ExitStack()
        self._entry = self._ledger.begin(
            task=terms.name, round=terms.round, kind=terms.work.kind, dataset=terms.work.data.name
        )

    @property
    def finished(self) -> bool:
        return self._contributor is not None and self._contributor.finished

    def begin(self, earlier: Mapping[Blob, Download]) -> None:
        """`earlier` holds the last round's downloads, whole or not."""
        terms, policy, datasets = self.terms, self._workshop.policy, self._workshop.datasets
        self.check_conditions()
        needed = terms.work.needs(self._held.digest if self._held else None)
        fetcher = Fetcher(
            terms, self.session, {blob: earlier.get(blob) or self._download(blob) for blob in needed}
        )
        used = self._ledger.bytes_today() if policy.daily_data_mb else 0
        check_terms(terms, policy, download_bytes=fetcher.missing_bytes, bytes_today=used)
        self._check_budget()
        if terms.work.data.name not in datasets.names():
            datasets.describe(terms.work.data.name)  # Raises, naming the files that it looked for.
        self._ledger.claim(terms)
        self._cleanup.enter_context(self._workshop.conditions.working())
        self.fetcher, self._working = fetcher, True
        fetcher.start()

    def check_conditions(self) -> None:
        """Heat only pauses work. After an upload, the last small messages go out regardless."""
        blockers = self._workshop.conditions.blockers
        uploaded = self._contributor and self._contributor.mid_sum and not self.session.stream.backlogged
        if blockers and not uploaded and not (blockers == ("heat",) and self._working):
            raise SitOut(Reason.NOT_ELIGIBLE, f"The device is not eligible: {', '.join(blockers)}.")

    def check_work(self, now: float) -> None:
        if not self._job and self.fetcher.done:
            self._job = Job(
                self._workshop,
                self.terms,
                self.fetcher.downloads,
                self._held,
                self._entropy,
                after=now - self._began,
            )
        if self._job and self._job.result.done() and not self._contributor:
            self._contributor = Contributor(
                self._job.result.result(),
                self.terms,
                self._equipment,
                self._entropy,
                key_entropy=self._key_entropy,
                before_upload=self._charge,
                before_release=self._record_release,
            )
            for message in self._job.resets:
                self._equipment.notify(Event("reset", message, self.terms.name, self.terms.round))
            if fault := self._job.concealed:
                message = f"Sends only noise, so as not to give this away: {fault}"
                self._equipment.notify(
                    Event("sat_out", message, self.terms.name, self.terms.round, fault.reason)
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
        self._ledger.amend(
            self._entry,
            outcome=outcome,
            detail=detail,
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            seconds=now - self._began,
        )

    def _download(self, blob: Blob) -> Download:
        work, shelf = self.terms.work, self._equipment.shelf
        if isinstance(work, OnPlan):
            return Download(
                blob, self._workshop.held_plan(self.terms.task, blob) if blob == work.plan else None
            )
        return Download(blob, shelf.find(self.terms.name, blob) if shelf else None)

    def _check_budget(self) -> None:
        if noise := self.terms.noise:
            policy = self._workshop.policy
            on_dataset, on_task = self._ledger.spent(self.terms, days=policy.renew_days)
            check_budget(noise, policy, on_dataset=on_dataset, on_task=on_task)

    def _charge(self) -> None:
        """Each upload pays, even one that follows an exchange that fell through. Nothing is refunded."""
        self._check_budget()
        if self.terms.noise:
            self._ledger.charge(self.terms, self._entry, self.terms.noise.rho)

    def _record_release(self) -> None:
        terms = self.terms
        manner = ("masked" if terms.masking else "unmasked") + (" and noised" if terms.own_noise else "")
        self._ledger.count_answer(terms, self._entry, f"{manner} {terms.work.shares}")
