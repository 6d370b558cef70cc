"""A training task, round by round."""

import logging
import time

import numpy as np

from coordinator.fleet.signatory import Signatory
from coordinator.rounds.job import Job
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.scales import Scales
from coordinator.rounds.sums import Sums
from coordinator.store.tables import RoundRow, State, TaskRow
from coordinator.store.tasks import Tasks, settings_of
from coordinator.strategies import fedavg
from edge_agent.core.compression.download import weights_to_bytes
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Codec, Layout, Total
from edge_agent.core.errors import BadSum
from edge_agent.core.plan import Weights
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.handshake import PROTOCOL_VERSION
from edge_agent.core.protocol.messages import Terms, Training
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import Entropy
from edge_agent.core.segments import EXAMPLES, LOSS, SQUARED_NORMS

log = logging.getLogger(__name__)

MAX_DISCARDS = 3


class TrainingJob(Job):
    def __init__(self, row: TaskRow, tasks: Tasks, signatory: Signatory, entropy: Entropy) -> None:
        self.task = settings_of(row)
        super().__init__(self.task.training)
        self.id, self.rounds = row.id, row.rounds
        self._tasks, self._signatory = tasks, signatory
        self._began: float | None
        plan = tasks.plan(row.id)
        self._plan = Parcel(plan.to_bytes())
        self._scales = Scales(plan.shapes, compress=self.task.compression.name != "none", entropy=entropy)
        applied, weights = tasks.weights(row.id)
        self._begin(applied + 1, weights, weights_to_bytes(weights))

    def play(self, round_: Round) -> Script[None]:
        self._attempts.append(round_)
        self._began = self._began or time.perf_counter()
        round_.parcels = {parcel.blob.digest: parcel for parcel in (self._plan, self._parcel)}
        sums = Sums(round_, self._terms(round_), self._signatory.trust)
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

    def _begin(self, number: int, weights: Weights, packed_weights: bytes) -> None:
        self._number, self._weights, self._parcel = number, weights, Parcel(packed_weights)
        self._attempts: list[Round] = []
        self._began = None
        self._discards = 0

    def _terms(self, round_: Round) -> Terms:
        task, training, signatory = self.task, self.task.training, self._signatory
        return Terms(
            protocol=PROTOCOL_VERSION,
            task=self.id,
            name=task.name,
            round=self._number,
            epoch=round_.epoch,
            ticket=round_.ticket,
            max_devices=training.devices_per_round,
            masking=task.privacy.masking,
            dropout=task.privacy.dropout,
            work=Training(
                self._plan.blob, self._parcel.blob, task.data, training.epochs, training.learning_rate
            ),
        ).signed(signatory.key, signatory.trust.fleet, EVERYONE)

    def _average(self, sums: Sums, round_: Round) -> Script[tuple[Total, Weights]]:
        count: dict[str, Codec] = {EXAMPLES: WideRange(1)}
        norms: dict[str, Codec] = {SQUARED_NORMS: WideRange(len(self._weights))}
        bounds = None
        if not self._scales.predictable:
            bounds, norms = self._bounds((yield from sums.total(Layout(count | norms)))), {}
        updates = self._scales.codecs(len(round_.members), bounds)
        total = yield from sums.total(Layout(count | norms | {LOSS: WideRange(1)} | updates))
        summed = self._scales.decode(total, bounds or self._bounds(total))
        weights = fedavg.step(self._weights, summed, _examples(total))
        if not all(np.isfinite(tensor).all() for tensor in weights.values()):
            raise BadSum("the model would hold NaN or infinity")
        return total, weights

    def _bounds(self, total: Total) -> dict[str, float]:
        return self._scales.bounds(_examples(total), total.decode(SQUARED_NORMS))

    def _commit(self, total: Total, weights: Weights) -> None:
        bytes_up, bytes_down = map(sum, zip(*(attempt.traffic for attempt in self._attempts), strict=True))
        row = RoundRow(
            task=self.id,
            round=self._number,
            finished=time.time(),
            devices=total.devices,
            examples=_examples(total),
            seconds=time.perf_counter() - (self._began or 0),
            loss=float(total.decode(LOSS)[0]) / _examples(total),
            bytes_up=bytes_up,
            bytes_down=bytes_down,
            attempts=len(self._attempts),
        )
        packed = weights_to_bytes(weights)
        committed = self._tasks.commit_round(row, packed)
        self.done = not committed or self._number >= self.rounds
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


def _examples(total: Total) -> int:
    examples = float(total.decode(EXAMPLES)[0])
    if not (examples.is_integer() and total.devices <= examples < 2**53):
        raise BadSum("the example count is impossible")
    return int(examples)
