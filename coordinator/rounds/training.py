"""A training task, round by round."""

import logging
import time

import numpy as np

from coordinator.compression.downlink import Downlink
from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.averaging import Average, WeightedAveraging
from coordinator.rounds.evaluation import evaluate
from coordinator.rounds.private_averaging import PrivateAveraging
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.spending import Spending
from coordinator.rounds.sums import Sums
from coordinator.rounds.task_job import TaskJob
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow, TaskRow
from coordinator.strategies import fedavg
from coordinator.task import Task
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.work import Evaluation, Training, Work
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)

MAX_DISCARDS = 3


class TrainingJob(TaskJob):
    def __init__(
        self, row: TaskRow, task: Task, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        self.task = task
        super().__init__(row, store, signatory, entropy, cohort=task.cohort, privacy=task.privacy)
        self._spending = Spending(row.id, task.noise, task.privacy.delta, store.tasks) if task.noise else None
        plan = self._tasks.plan(row.id)
        self._applied, self._weights = self._tasks.weights(row.id)
        self._plan = Parcel.of(plan.to_bytes())
        self._downlink = Downlink(plan, self._weights, exact=task.compression.name == "none")
        clip = next((last.clip for last in self._tasks.rounds(row.id, after=self._applied - 1)), None)
        self._averaging = (
            PrivateAveraging(task, plan, entropy, clip=clip)
            if task.noise
            else WeightedAveraging(task, plan, entropy)
        )
        self._evaluated = max(
            (each.round for each in self._tasks.evaluations(row.id, after=self._applied - 1)), default=0
        )
        self._attempts: list[tuple[Round, float]] = []
        self._discards = 0
        self._finish_if_due()

    def play(self, round_: Round) -> Script[None]:
        yield from self._evaluate(round_) if self._evaluation_due else self._train(round_)
        self._finish_if_due()

    def review(self, now: float) -> None:
        """Ends the task once too few of the fleet's devices, online or not, have any budget left."""
        if self._spending and not self.round and self.short_since is not None:
            spent = self._spending.exhausted + self.sat_out.get(Reason.NO_BUDGET, 0)
            unable = sum(count for reason, count in self.sat_out.items() if reason != Reason.NOT_ELIGIBLE)
            left = self._store.devices.count_with(self.cohort.labels) - self._spending.exhausted - unable
            if spent and left < self.cohort.min_devices:
                why = f"stopped after {self._applied} rounds: {spent} devices have no privacy budget left"
                self._tasks.finish(self.id, self.sat_out, early=why)
                self.done = True

    def obstacles(self, peer: Peer, now: float) -> tuple[str, ...]:
        if self._spending and not self._spending.has_left(peer.id):
            return (Reason.NO_BUDGET,)
        return super().obstacles(peer, now)

    def preference(self, peer: Peer) -> int:
        """The least used go first, which keeps the worst device's epsilon down."""
        return self._spending.uploads(peer.id) if self._spending else 0

    def note_refusal(self, peer: Peer, reason: Reason, now: float) -> None:
        if not self._evaluation_due:  # Too few rows to hold any out doesn't stop a device from training.
            super().note_refusal(peer, reason, now)

    @property
    def _evaluation_due(self) -> bool:
        scheduled = self._applied % self.task.evaluation.every == 0 or self._applied >= self.rounds
        return bool(self.task.data.holdout) and scheduled and self._applied > self._evaluated

    def _task_sums(self, round_: Round, work: Work, number: int) -> Sums:
        parcels, charge = (
            [self._plan, *self._downlink.parcels],
            self._spending.charge if self._spending else lambda _: None,
        )
        return self._sums(
            round_,
            work,
            parcels,
            task=self.id,
            name=self.name,
            number=number,
            privacy=self._privacy,
            noise=self.task.noise,
            before_upload=charge,
        )

    def _finish_if_due(self) -> None:
        if self._applied >= self.rounds and not self._evaluation_due:
            self._tasks.finish(self.id, self.sat_out)
            self.done = True

    def _evaluate(self, round_: Round) -> Script[None]:
        """It gets one attempt: devices answer it only once, and training shouldn't wait for it."""
        work = Evaluation(self.task.data, self._plan.blob, self._downlink.source, self._privacy.loss_bound)
        try:
            row = yield from evaluate(self._task_sums(round_, work, self._applied), self.task, self._entropy)
            row.task, row.round, (row.bytes_up, row.bytes_down) = self.id, self._applied, round_.traffic
            self._tasks.add_evaluation(row)
        except (TooFew, BadSum) as problem:
            log.warning("%s, round %d is not evaluated: %s.", self.name, self._applied, problem)
            round_.abandon()
        self._evaluated = self._applied

    def _train(self, round_: Round) -> Script[None]:
        self._attempts.append((round_, time.perf_counter()))
        training, number = self.task.training, self._applied + 1
        rate = training.rate_at(min(number, training.rounds), training.rounds)
        work = Training(
            self.task.data,
            self._plan.blob,
            self._downlink.source,
            self._privacy.loss_bound,
            training.epochs,
            rate,
            **self._averaging.prepare(),
        )
        sums = self._task_sums(round_, work, number)
        try:
            yield from sums.work("trained models")
            self._apply((yield from self._averaging.average(sums)))
            self.note_contributors(round_)
        except TooFew as shortfall:
            log.warning("%s, round %d starts again: %s.", self.name, number, shortfall)
            round_.abandon()
        except BadSum as fault:
            log.warning("%s, round %d is discarded: %s.", self.name, number, fault)
            round_.abandon()
            self._averaging.back_off()
            self._discards += 1
            if self._discards >= MAX_DISCARDS:
                self._pause(f"{MAX_DISCARDS} sums in a row were discarded ({fault}); a device may be faulty")

    def _apply(self, average: Average) -> None:
        weights = fedavg.step(self._weights, average.update)
        if not all(np.isfinite(tensor).all() for tensor in weights.values()):
            raise BadSum("the model would hold NaN or infinity")
        bytes_up, bytes_down = map(sum, zip(*(attempt.traffic for attempt, _ in self._attempts), strict=True))
        row = RoundRow(
            task=self.id,
            round=self._applied + 1,
            finished=time.time(),
            devices=average.devices,
            examples=average.examples,
            seconds=time.perf_counter() - self._attempts[0][1],
            loss=average.loss,
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            attempts=len(self._attempts),
            epsilon=self._spending.epsilon if self._spending else None,
            clip=average.clip,
            phases=self._attempts[-1][0].phases,
        )
        if not self._tasks.commit_round(row, weights):
            self.done = True
            return
        log.info(
            "%s, round %d of %d: %d devices, loss %.4g.",
            self.name,
            row.round,
            self.rounds,
            row.devices,
            row.loss,
            extra={
                "facts": {"task": self.name, "round": row.round, "devices": row.devices, "loss": row.loss}
            },
        )
        self._applied, self._weights, self._attempts, self._discards = row.round, weights, [], 0
        self._downlink.advance(weights)
