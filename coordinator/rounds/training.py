"""A training task: which round is due next, and what becomes of each."""

import logging
import math
from dataclasses import replace
from typing import Any

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.averaging import WeightedAveraging
from coordinator.rounds.effort import Effort
from coordinator.rounds.evaluation import evaluate
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.lookout import MOST_WRECKS
from coordinator.rounds.private_averaging import PrivateAveraging
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.single_updates import SingleUpdates
from coordinator.rounds.spending import Spending
from coordinator.rounds.sums import Sums
from coordinator.rounds.task_job import TaskJob
from coordinator.store.store import Store
from coordinator.store.tables import RoundRow, TaskRow
from coordinator.strategies.average import Average
from coordinator.strategies.combining import Buffer, Singles
from coordinator.task import Task
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.protocol.work import Evaluation, Training
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)

MAX_DISCARDS = 3
UNKNOWN_PACE = -100


class TrainingJob(TaskJob):
    def __init__(
        self, row: TaskRow, task: Task, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        super().__init__(row, store, signatory, entropy, cohort=task.cohort, privacy=task.privacy)
        self.task, self._combining = task, task.combining
        self._spending = Spending(row.id, task.noise, task.privacy.delta, store.tasks) if task.noise else None
        self._model = model = GlobalModel(row.id, task, store.tasks, entropy)
        self._averaging = (
            PrivateAveraging(task, model.plan, entropy, clip=model.latest.clip if model.latest else None)
            if task.noise
            else SingleUpdates(task, model.plan)
            if isinstance(self._combining, Singles)
            else WeightedAveraging(task, model.plan, entropy)
        )
        earlier = self._tasks.evaluations(row.id, after=model.version - task.evaluation.every)
        self._evaluated = max(
            [
                model.version - 1 - (model.version - 1) % task.evaluation.every,
                0,
                *(each.round for each in earlier),
            ]
        )
        self._evaluating: Round | None = None
        self._discards = self._diverged = 0
        self._clock_zero: float | None = None
        self._paces: dict[str, float] = {}
        self._start_step()
        self._finish_if_due()

    def next_cohort(self) -> bool:
        grouped, training = (
            self._combining.group,
            [each for each in self.running if each is not self._evaluating],
        )
        if self.running and not grouped:
            return False
        if self._evaluation_due and not self._evaluating:
            self.cohort = self.task.evaluation_cohort
            if (
                training
            ):  # It makes do with the devices that are free, so that those at work aren't waited for.
                free = (self.able or 0) - sum(len(each.members) for each in training)
                wanted = max(min(self.cohort.devices_per_round, free), self.cohort.min_devices)
                self.cohort = replace(self.cohort, devices_per_round=wanted)
            return True
        self.cohort = self.task.cohort
        if self._model.version >= self.rounds:
            return self._check_due and not training
        return self._combining.wants_more(working=len(training), waiting=len(self._parts))

    def play(self, round_: Round) -> Script[None]:
        if self._clock_zero is None:
            self._clock_zero = round_.now - (self._model.latest.elapsed if self._model.latest else 0)
        yield from (
            self._evaluate(round_) if self._evaluation_due and not self._evaluating else self._train(round_)
        )
        self._finish_if_due()

    def review(self, now: float) -> None:
        if self.running or self.short_since is None:
            return
        if (
            self._parts
            and (self.able or 0) < self.cohort.min_devices
            and self._devices_in_step >= self._combining.fewest
        ):
            self._step(now)  # The fleet has no devices left for the groups that are missing.
            self._finish_if_due()
        elif self._spending:
            self._stop_if_spent(self._spending)

    def concerns(self, peer: Peer) -> bool:
        return super().concerns(peer) and peer.id not in self._in_step

    def obstacles(self, peer: Peer, now: float) -> tuple[str, ...]:
        if self._spending and not self._spending.has_left(peer.id):
            return (Reason.NO_BUDGET,)
        return super().obstacles(peer, now)

    def rank(self, peers: list[Peer]) -> list[Peer]:
        if (
            spending := self._spending
        ):  # The least used go first, which keeps the worst device's epsilon down.
            return sorted(peers, key=lambda peer: spending.uploads(peer.id))
        if isinstance(self._combining, Buffer) and not self._evaluation_due:
            # A masked group waits for its slowest, so one device is drawn and its like are put with it.
            pace = self._paces.get(peers[0].id, UNKNOWN_PACE)
            return sorted(peers, key=lambda peer: abs(self._paces.get(peer.id, UNKNOWN_PACE) - pace))
        return peers

    def note_refusal(self, round_: Round, peer: Peer, reason: Reason) -> None:
        if (
            round_ is not self._evaluating
        ):  # Too few rows to hold any out doesn't stop a device from training.
            super().note_refusal(round_, peer, reason)
            self._diverged += reason == Reason.UPDATE_NOT_FINITE

    @property
    def _check_due(self) -> bool:
        """Only the next round's loss shows a wreck, so a last step that looks like one gets a round more."""
        return self._model.version >= self.rounds and self._model.lookout.suspects and not self._spending

    @property
    def _evaluation_due(self) -> bool:
        version = self._model.version
        scheduled = version >= self._evaluated + self.task.evaluation.every or version >= self.rounds
        return (
            bool(self.task.data.holdout) and scheduled and version > self._evaluated and not self._check_due
        )

    @property
    def _devices_in_step(self) -> int:
        return sum(part.devices for part in self._parts)

    def _start_step(self) -> None:
        self._parts: list[Average] = []
        self._in_step: set[str] = set()
        self._shared_terms: dict[str, Any] | None = None
        self._effort = Effort()

    def _finish_if_due(self) -> None:
        if (
            not self.done
            and self._model.version >= self.rounds
            and not (self._check_due or self._evaluation_due)
        ):
            self._tasks.finish(self.id, self.sat_out)
            self.done = True

    def _stop_if_spent(self, spending: Spending) -> None:
        """Ends the task once too few of the fleet's devices, online or not, have any budget left."""
        spent = spending.exhausted + self.sat_out.get(Reason.NO_BUDGET, 0)
        unable = sum(count for reason, count in self.sat_out.items() if reason != Reason.NOT_ELIGIBLE)
        left = self._store.devices.count_with(self.cohort.labels) - spending.exhausted - unable
        if spent and left < self.cohort.min_devices:
            why = f"stopped after {self._model.version} rounds: {spent} devices have no privacy budget left"
            self._tasks.finish(self.id, self.sat_out, early=why)
            self.done = True

    def _task_sums(self, round_: Round, kind: type[Training | Evaluation], number: int, **terms: Any) -> Sums:
        model, task = self._model, self.task
        method = task.method(number, lineage=model.lineage)
        work = kind(
            task.data, model.plan_parcel.blob, model.downlink.source, task.privacy.loss_bound, method, **terms
        )
        return self._sums(
            round_,
            work,
            [model.plan_parcel, *model.downlink.parcels],
            task=self.id,
            name=self.name,
            number=number,
            privacy=task.privacy,
            noise=task.noise,
            before_upload=self._spending.charge if self._spending else lambda _: None,
            publishes=not self._combining.group,
        )

    def _evaluate(self, round_: Round) -> Script[None]:
        """It gets one attempt: devices answer it only once, and training shouldn't wait for it."""
        version, self._evaluating = self._model.version, round_
        try:
            row = yield from evaluate(self._task_sums(round_, Evaluation, version), self.task, self._entropy)
            row.task, row.round, (row.bytes_up, row.bytes_down) = self.id, version, round_.traffic
            self._tasks.add_evaluation(row)
        except (TooFew, BadSum) as problem:
            log.warning("%s, round %d is not evaluated: %s.", self.name, version, problem)
            round_.abandon()
        self._evaluated, self._evaluating = version, None

    def _train(self, round_: Round) -> Script[None]:
        model = self._model
        version, trained, lineage = model.version, model.checkpoint, model.lineage
        self._effort.begin()
        # The groups of a step must send the same values, to be compared.
        self._shared_terms = (self._combining.group and self._shared_terms) or self._averaging.prepare()
        sums, self._diverged = self._task_sums(round_, Training, version + 1, **self._shared_terms), 0
        try:
            try:
                yield from sums.work("trained models")
                if isinstance(self._combining, Buffer):
                    self._paces |= {
                        device: math.log1p(seconds) for device, seconds in round_.answered_after.items()
                    }
                parts = yield from self._averaging.average(sums)
            finally:
                self._effort.add(round_)
            self.note_contributors(round_)
            if lineage == model.lineage:  # Otherwise it trained a model that has since been undone.
                self._take(
                    [model.rebased(replace(part, version=version), trained) for part in parts],
                    sums,
                    round_.now,
                )
        except TooFew as shortfall:
            self._lose(round_, sums, f"round {version + 1} starts again: {shortfall}")
            if self._diverged >= round_.cohort.min_devices and model.lookout.is_wreck(version, math.inf):
                self._undo("devices diverge on its model")
        except BadSum as fault:
            self._lose(round_, sums, f"round {version + 1} is discarded: {fault}")
            self._averaging.back_off()
            self._discards += 1
            if self._discards >= MAX_DISCARDS:
                self._pause(f"{MAX_DISCARDS} sums in a row were discarded ({fault}); a device may be faulty")

    def _lose(self, round_: Round, sums: Sums, what: str) -> None:
        log.warning("%s, %s.", self.name, what)
        round_.abandon()
        if sums.revealed and not self._combining.group:
            self._model.disown_attempts()

    def _take(self, parts: list[Average], sums: Sums, now: float) -> None:
        self._parts += parts
        self._in_step.update(sums.contributors)
        if self._combining.is_due(self._devices_in_step) or self._model.version >= self.rounds:
            self._step(now)
        self._discards = 0

    def _step(self, now: float) -> None:
        model, parts, self._parts, self._in_step = self._model, self._parts, [], set()
        average = self._combining.combine(parts, model.version)
        if model.lookout.is_wreck(average.version, average.loss - average.loss_margin):
            self._undo(f"the loss leapt to {average.loss:.3g}")
            return
        if model.version >= self.rounds:
            model.lookout.suspects &= average.version < model.version
            return
        row = RoundRow(
            task=self.id,
            round=model.version + 1,
            devices=average.devices,
            examples=average.examples,
            loss=average.loss,
            elapsed=now - (self._clock_zero or 0),
            epsilon=self._spending.epsilon if self._spending else None,
            clip=average.clip,
            **self._effort.columns(),
        )
        fleet = self._store.devices.count_with(self.cohort.labels) if self.task.algorithm.needs_fleet else 0
        self.done = not model.step(average, row, fleet=fleet)
        if not self.done:
            facts = {"task": self.name, "round": row.round, "devices": row.devices, "loss": row.loss}
            said = "%s, round %d of %d: %d devices, loss %.4g."
            log.info(said, self.name, row.round, self.rounds, row.devices, row.loss, extra={"facts": facts})
        self._start_step()
        if self.running[1:]:
            self._effort.begin()

    def _undo(self, sign: str) -> None:
        log.warning("%s, round %d is undone: %s.", self.name, self._model.version, sign)
        self._model.undo()
        self._parts, self._in_step = [], set()
        self.forget_refusals()
        if self._model.lookout.hopeless:
            self._pause(
                f"{MOST_WRECKS} rounds wrecked the model and were undone ({sign}); "
                "lower `learning_rate` or, if devices may be faulty, choose a robust [strategy]"
            )
