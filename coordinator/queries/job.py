"""Gathers a query's answers over as many rounds as it needs, counting each device once."""

import logging
import math
import time
from dataclasses import replace

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.queries.pacing import Pacing, Turnout
from coordinator.queries.tally import Tally
from coordinator.query_task import QueryTask
from coordinator.rounds.noisy_sum import noisy_total
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.task_job import TaskJob
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow, RunRow, TaskRow
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.masking.graph import MAX_COHORT
from edge_agent.core.protocol.work import Answering
from edge_agent.core.randomness import Entropy
from edge_agent.host.tables import local_time

log = logging.getLogger(__name__)

RETURN_SECONDS = 75
"""After an outage, how long a device that is running may take to dial again."""
PROMPT_SECONDS = 5
"""What is taken up later than this was held up by an outage."""
_WEEK = 604_800


class QueryJob(TaskJob):
    """A query has one run, or a series of them. A run has stages, and a stage has rounds."""

    needs_runtime = False

    def __init__(
        self, row: TaskRow, task: QueryTask, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        super().__init__(row, store, signatory, entropy, cohort=task.cohort, privacy=task.privacy)
        self._task, self._queries, self._number = task, store.queries, row.round + 1
        self._previous, run = (self._queries.run(row.id, number) for number in (row.round, self._number))
        self._tally = Tally(task, run, self._queries.batches(row.id)) if run else None
        self._pacing: Pacing | None = None
        self._is_resumed = bool(run or self._previous) or time.time() > row.submitted + PROMPT_SECONDS
        self._clock_offset: float | None = None

    def concerns(self, peer: Peer) -> bool:
        if not self._tally or peer.id in self._tally.counted:
            return False
        refusal = self._refusals.get(peer.id)
        return (not refusal or refusal.reason == Reason.NOT_ELIGIBLE) and super().concerns(peer)

    @property
    def sat_out(self) -> dict[str, int]:
        """These aren't asked again in this run. A device that is only not eligible for now will be."""
        return {reason: count for reason, count in super().sat_out.items() if reason != Reason.NOT_ELIGIBLE}

    @property
    def detail(self) -> str:
        if not self._tally:
            failure = self._previous and self._previous.failure
            return f"next run at {local_time(self._due)}" + (f"; the last had {failure}" if failure else "")
        counted, stages = len(self._tally.counted), self._tally.inquiry.stages
        stage = f"stage {self._tally.run.stage + 1} of {stages}, " if stages > 1 else ""
        return stage + super().detail + (f"; {counted} counted so far" if counted else "")

    def review(self, now: float) -> None:
        if self._clock_offset is None:
            self._clock_offset = time.time() - now  # The store keeps dates, and `now` is not one.
            self._settled = now + self._clock_offset + RETURN_SECONDS * self._is_resumed
        self._date = now + self._clock_offset
        if self.running or self.done:
            return
        if not self._tally and self._date >= self._due:
            self._begin_run()
        self._take_stock()

    def play(self, round_: Round) -> Script[None]:
        tally, pacing = self._tally, self._pacing
        assert tally
        assert pacing
        pacing.note_round(self._date)
        sums = self._sums(
            round_,
            Answering(self._task.data, tally.question),
            [],
            task=f"{self.id}.{self._number}",
            name=self.name,
            number=tally.run.stage + 1,
            privacy=self._privacy,
            noise=self._task.noise,
        )
        try:
            yield from sums.work("answers")
            total = yield from noisy_total(sums, tally.question.measures, self._entropy)
        except (TooFew, BadSum) as problem:
            log.info("%s lost a round: %s.", self.name, problem)
            round_.abandon()
        else:
            self._queries.save(tally.add(total, sums.contributors, round_.traffic))
            self.note_contributors(round_)
            pacing.note_sum(self._date)
        self.able = None
        self._take_stock()

    @property
    def _due(self) -> float:
        return self._previous.asked_at + (self._task.query.every or 0) if self._previous else -math.inf

    def _begin_run(self) -> None:
        # On time, a series keeps its beat exactly, so that windows of `last_days` meet.
        asked_at = self._due if 0 <= self._date - self._due < PROMPT_SECONDS else self._date
        run = RunRow(task=self.id, number=self._number, asked_at=asked_at, seed=self._entropy(16), stage=0)
        self._queries.save(run)
        self._tally = Tally(self._task, run, [])
        self.forget_refusals()

    def _take_stock(self) -> None:
        """Ends each stage that has all that it can get, and then tells the scheduler what to wait for."""
        while tally := self._tally:
            pacing = self._pacing = self._pacing or self._pace(tally)
            turnout = self._turnout(tally)
            if pacing.is_over(turnout, self._date):
                self._end_stage(tally, turnout)
                continue
            self.cohort = replace(
                self.cohort,
                devices_per_round=min(pacing.wanted(turnout), MAX_COHORT),
                gather_timeout=0 if pacing.takes_fewer(turnout, self._date) else _WEEK,
            )
            self.short_since = None
            return

    def _pace(self, tally: Tally) -> Pacing:
        """The stages share a deadline evenly, and one that ends early leaves its time to the next."""
        query, share = self._task.query, (tally.run.stage + 1) / tally.inquiry.stages
        ends = tally.run.asked_at + share * query.deadline if query.deadline else None
        return Pacing(query, fewest=self._task.fewest, began=self._date, ends=ends, settled=self._settled)

    def _turnout(self, tally: Tally) -> Turnout:
        counted, enrolled = len(tally.counted), self._store.devices.count_with(self.cohort.labels)
        return Turnout(counted, max(enrolled - counted - sum(self.sat_out.values()), 0), self.able)

    def _end_stage(self, tally: Tally, turnout: Turnout) -> None:
        self._pacing = self.able = None
        if not turnout.counted:
            tally.fail(turnout, self.sat_out)
            self._end_run(tally.run, None)
            return
        tally.end_stage()
        if tally.inquiry.question:
            self._queries.save(tally.run)
        else:
            self._end_run(tally.run, tally.finish(turnout, self.sat_out, max(self._date, time.time())))

    def _end_run(self, run: RunRow, summary: RoundRow | None) -> None:
        # Once, it may have been a lost round. Twice, the devices' budgets are spent.
        is_spent = Reason.NO_BUDGET in self.sat_out and all(
            each and each.failure for each in (self._previous, run)
        )
        self.done = not self._queries.end_run(run, summary, self.sat_out, is_last=is_spent)
        self._tally, self._previous, self._number = None, run, run.number + 1
