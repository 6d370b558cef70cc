"""A training task, round by round."""

import logging
import time

import numpy as np

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.evaluation import summarise
from coordinator.rounds.job import Job
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.scales import Scales
from coordinator.rounds.sums import Sums, examples_in
from coordinator.store.tables import RoundRow, State, TaskRow
from coordinator.store.tasks import Tasks, settings_of
from coordinator.strategies import fedavg
from edge_agent.core.compression.download import weights_to_bytes
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Codec, Layout, Total
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.plan import Weights
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.work import Evaluation, Training, Work
from edge_agent.core.randomness import Entropy
from edge_agent.core.segments import EXAMPLES, LOSS, SQUARED_NORMS, EvaluationSums

log = logging.getLogger(__name__)

MAX_DISCARDS = 3


class TrainingJob(Job):
    def __init__(self, row: TaskRow, tasks: Tasks, signatory: Signatory, entropy: Entropy) -> None:
        self.task = settings_of(row)
        super().__init__(self.task.training, signatory)
        self.id, self.rounds = row.id, row.rounds
        self._tasks = tasks
        self._began: float | None
        plan = tasks.plan(row.id)
        self._plan = Parcel.of(plan.to_bytes())
        self._scales = Scales(plan.shapes, compress=self.task.compression.name != "none", entropy=entropy)
        applied, weights = tasks.weights(row.id)
        self._evaluated = max(
            (each.round for each in tasks.evaluations(row.id, after=applied - 1)), default=0
        )
        self._begin(applied + 1, weights, weights_to_bytes(weights))
        self._finish_if_due()

    def play(self, round_: Round) -> Script[None]:
        round_.offer(self._plan, self._parcel)
        yield from self._evaluate(round_) if self._evaluation_due else self._train(round_)
        self._finish_if_due()

    def note_refusal(self, peer: Peer, reason: Reason, now: float) -> None:
        if not self._evaluation_due:  # Too few rows to hold any out doesn't stop a device from training.
            super().note_refusal(peer, reason, now)

    @property
    def _evaluation_due(self) -> bool:
        applied = self._number - 1
        scheduled = applied % self.task.evaluation.every == 0 or applied >= self.rounds
        return bool(self.task.data.holdout) and scheduled and applied > self._evaluated

    def _finish_if_due(self) -> None:
        if self._number > self.rounds and not self._evaluation_due:
            self._tasks.finish(self.id, self.sat_out)
            self.done = True

    def _begin(self, number: int, weights: Weights, packed_weights: bytes) -> None:
        self._number, self._weights, self._parcel = number, weights, Parcel.of(packed_weights)
        self._attempts: list[Round] = []
        self._began, self._discards = None, 0

    def _sums_for(self, round_: Round, work: Work, number: int) -> Sums:
        return self._sums(
            round_, work, task=self.id, name=self.task.name, number=number, privacy=self.task.privacy
        )

    def _evaluate(self, round_: Round) -> Script[None]:
        """It gets one attempt: devices answer it only once, and training shouldn't wait for it."""
        applied, work = self._number - 1, Evaluation(self.task.data, self._plan.blob, self._parcel.blob)
        try:
            total, sums = yield from self._sums_for(round_, work, applied).scores(len(EvaluationSums._fields))
            row = summarise(total, EvaluationSums(*sums), classifies=self.task.model.loss != "mse")
            row.task, row.round, (row.bytes_up, row.bytes_down) = self.id, applied, round_.traffic
            self._tasks.add_evaluation(row)
        except (TooFew, BadSum) as problem:
            log.warning("%s, round %d is not evaluated: %s.", self.task.name, applied, problem)
            round_.abandon()
        self._evaluated = applied

    def _train(self, round_: Round) -> Script[None]:
        self._attempts.append(round_)
        self._began = self._began or time.perf_counter()
        training = self.task.training
        rate = training.rate_at(min(self._number, training.rounds), training.rounds)
        work = Training(self.task.data, self._plan.blob, self._parcel.blob, training.epochs, rate)
        sums = self._sums_for(round_, work, self._number)
        try:
            yield from sums.work("trained models")
            total, weights = yield from self._average(sums, round_)
            self._commit(total, weights)
            self.note_contributors(round_)
        except TooFew as shortfall:
            log.warning("%s, round %d starts again: %s.", self.task.name, self._number, shortfall)
            round_.abandon()
        except BadSum as fault:
            round_.abandon()
            self._discard(fault)

    def _average(self, sums: Sums, round_: Round) -> Script[tuple[Total, Weights]]:
        count: dict[str, Codec] = {EXAMPLES: WideRange(1)}
        norms: dict[str, Codec] = {SQUARED_NORMS: WideRange(len(self._weights))}
        bounds = None
        if not self._scales.predictable:
            bounds, norms = self._bounds((yield from sums.total(Layout(count | norms)))), {}
        updates = self._scales.codecs(len(round_.members), bounds)
        total = yield from sums.total(Layout(count | norms | {LOSS: WideRange(1)} | updates))
        summed = self._scales.decode(total, bounds or self._bounds(total))
        weights = fedavg.step(self._weights, summed, examples_in(total))
        if not all(np.isfinite(tensor).all() for tensor in weights.values()):
            raise BadSum("the model would hold NaN or infinity")
        return total, weights

    def _bounds(self, total: Total) -> dict[str, float]:
        return self._scales.bounds(examples_in(total), total.decode(SQUARED_NORMS))

    def _commit(self, total: Total, weights: Weights) -> None:
        bytes_up, bytes_down = map(sum, zip(*(attempt.traffic for attempt in self._attempts), strict=True))
        row = RoundRow(
            task=self.id,
            round=self._number,
            finished=time.time(),
            devices=total.devices,
            examples=examples_in(total),
            seconds=time.perf_counter() - (self._began or 0),
            loss=float(total.decode(LOSS)[0]) / examples_in(total),
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            attempts=len(self._attempts),
        )
        packed = weights_to_bytes(weights)
        committed = self._tasks.commit_round(row, packed)
        self.done = not committed
        if committed:
            log.info(
                "%s, round %d of %d: %d devices, loss %.4g.",
                self.task.name,
                row.round,
                self.rounds,
                row.devices,
                row.loss,
            )
            self._begin(self._number + 1, weights, packed)

    def _discard(self, fault: BadSum) -> None:
        log.warning("%s, round %d is discarded: %s.", self.task.name, self._number, fault)
        self._scales.back_off()
        self._discards += 1
        if self._discards >= MAX_DISCARDS:
            why = f"{MAX_DISCARDS} sums in a row were discarded ({fault}); a device may be faulty"
            self._tasks.change(self.id, while_in=[State.RUNNING], state=State.PAUSED, detail=why)
            self.done = True
