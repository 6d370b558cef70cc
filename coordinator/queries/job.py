"""Gathers a query's answers over as many rounds as it needs, counting each device once."""

import logging
import math
import time
from dataclasses import replace

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.queries.tally import Tally
from coordinator.query_task import QueryTask
from coordinator.rounds.noisy_sum import noisy_total
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.task_job import TaskJob
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow, RunRow, TaskRow
from coordinator.words import explain_obstacles
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.masking.graph import MAX_COHORT
from edge_agent.core.privacy.accounting import epsilon_for
from edge_agent.core.protocol.work import Answering
from edge_agent.core.randomness import Entropy
from edge_agent.host.tables import local_time

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 600
"""With no deadline, how long a query waits for enough devices."""
BATCHES_IN_A_DEADLINE = 4
"""Few, since each adds noise of its own."""


class QueryJob(TaskJob):
    needs_runtime = False

    def __init__(
        self, row: TaskRow, task: QueryTask, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        super().__init__(row, store, signatory, entropy, cohort=task.cohort, privacy=task.privacy)
        self._task, self._noise, self._fewest, self._number = (
            task,
            task.noise,
            self.cohort.min_devices,
            row.round + 1,
        )
        self._queries = store.queries
        earlier, run = (self._queries.run(row.id, number) for number in (row.round, self._number))
        self._tally = Tally(task, run, self._queries.batches(row.id)) if run else None
        self._due = earlier.asked_at + (task.query.every or 0) if earlier else -math.inf
        self._clock_offset: float | None = None
        self._last_chance_taken = False

    def concerns(self, peer: Peer) -> bool:
        return self._tally is not None and peer.id not in self._tally.counted and super().concerns(peer)

    @property
    def detail(self) -> str:
        if not self._tally:
            return f"next run at {local_time(self._due)}"
        return super().detail + (
            f"; {len(self._tally.counted)} counted so far" if self._tally.counted else ""
        )

    def review(self, now: float) -> None:
        if self._clock_offset is None:
            self._clock_offset = time.time() - now  # The store keeps dates, and `now` is not one.
        self._date = now + self._clock_offset
        if not self._tally and self._date >= self._due:
            run = RunRow(
                task=self.id, number=self._number, asked_at=self._date, seed=self._entropy(16), stage=0
            )
            self._queries.save(run)
            self._tally = Tally(self._task, run, [])
        if self._tally and not self.round and not self.done:
            self._take_stock(self._tally)

    def play(self, round_: Round) -> Script[None]:
        tally = self._tally
        assert tally
        question = tally.inquiry.question
        assert question
        self._last_chance_taken = self._date >= self._stage_ends(tally)
        work = Answering(self._task.data, question)
        sums = self._sums(
            round_,
            work,
            [],
            task=f"{self.id}.{self._number}",
            name=self.name,
            number=tally.run.stage + 1,
            privacy=self._privacy,
            noise=self._noise,
        )
        try:
            yield from sums.work("answers")
            total = yield from noisy_total(sums, question.measures, self._entropy)
            bytes_up, bytes_down = round_.traffic
            self._queries.save(tally.add(total, sums.contributors, bytes_up=bytes_up, bytes_down=bytes_down))
            self.note_contributors(round_)
        except (TooFew, BadSum) as problem:
            log.warning("%s lost a round: %s.", self.name, problem)
            round_.abandon()
        self.able = self.short_since = None
        self._take_stock(tally)

    def _stage_ends(self, tally: Tally) -> float:
        return (
            tally.run.asked_at
            + (self._task.query.deadline or PATIENCE_SECONDS) * (tally.run.stage + 1) / tally.inquiry.stages
        )

    def _take_stock(self, tally: Tally) -> None:
        """Ends the stage if it has all that it can get, and otherwise sizes the next round."""
        query, counted = self._task.query, len(tally.counted)
        refused = sum(count for reason, count in self.sat_out.items() if reason != Reason.NOT_ELIGIBLE)
        left = self._store.devices.count_with(query.labels) - counted - refused
        none_at_hand = self.able is not None and self.able < self._fewest
        expired = self._date >= self._stage_ends(tally)
        satisfied = (
            counted >= query.devices if query.devices else counted > 0 and none_at_hand and not query.deadline
        )
        if satisfied or left < self._fewest or (expired and (none_at_hand or self._last_chance_taken)):
            self._end_stage(tally, at_hand=min(left, left if self.able is None else self.able))
            return
        wanted = max(min(left, (query.devices or math.inf) - counted, MAX_COHORT), self._fewest)
        wait = (query.deadline or 0) / tally.inquiry.stages / BATCHES_IN_A_DEADLINE
        patience = 0 if expired else min(max(wait, query.gather_timeout), 604_800)
        self.cohort = replace(self.cohort, devices_per_round=int(wanted), gather_timeout=patience)

    def _end_stage(self, tally: Tally, *, at_hand: int) -> None:
        self.able, self.short_since, self._last_chance_taken = None, None, False
        if not tally.counted:
            tally.run.failure = (
                f"no result{explain_obstacles(self.sat_out)}. {self._task.too_few(max(at_hand, 0))}".rstrip(
                    "."
                )
            )
            self._end_run(tally, None)
            return
        tally.end_stage()
        if tally.inquiry.question:
            self._queries.save(tally.run)
            self._take_stock(tally)
            return
        privacy = self._privacy
        tally.run.result = tally.inquiry.result() | {
            "epsilon": privacy.epsilon if self._noise else None,
            "delta": privacy.delta if self._noise else None,
            "sat_out": self.sat_out,
        }
        summary = RoundRow(
            task=self.id,
            round=self._number,
            finished=time.time(),
            devices=tally.run.result["devices"],
            seconds=max(self._date, time.time()) - tally.run.asked_at,
            bytes_up=sum(batch.bytes_up for batch in tally.batches),
            bytes_down=sum(batch.bytes_down for batch in tally.batches),
            attempts=len(tally.batches),
            epsilon=epsilon_for(self._number * self._noise.task_rho, privacy.delta) if self._noise else None,
        )
        self._end_run(tally, summary)

    def _end_run(self, tally: Tally, summary: RoundRow | None) -> None:
        self._queries.end_run(tally.run, summary, self.sat_out)
        if tally.run.failure and Reason.NO_BUDGET in self.sat_out:  # Later runs of a series would fail too.
            self._tasks.finish(self.id, self.sat_out, early=tally.run.failure)
        self._tally, self._due = None, tally.run.asked_at + (self._task.query.every or 0)
        self.done = self._number >= self.rounds
        self._number += 1
        if not self.done:
            self.forget_refusals()
