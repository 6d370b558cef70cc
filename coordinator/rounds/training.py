"""A training task: which round is due next, and what becomes of each."""

import logging
import math
from dataclasses import replace
from typing import Any

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.averaging import WeightedAveraging, strictest_policy
from coordinator.rounds.evaluation import evaluate
from coordinator.rounds.evaluation_schedule import EvaluationSchedule
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.lookout import MOST_WRECKS
from coordinator.rounds.next_step import NextStep
from coordinator.rounds.pace import Heats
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


class TrainingJob(TaskJob):
    def __init__(
        self, row: TaskRow, task: Task, store: Store, signatory: Signatory, entropy: Entropy
    ) -> None:
        super().__init__(row, store, signatory, entropy, cohort=task.cohort, privacy=task.privacy)
        self.task, self._combining = task, task.combining
        self._spending = Spending(row.id, task.noise, task.privacy.delta, store.tasks) if task.noise else None
        self._model = model = GlobalModel(row.id, task, store.tasks, entropy)
        self._averaging = _averaging_for(task, model, entropy)
        self._evaluations = EvaluationSchedule(row.id, task, store.tasks, model.version)
        self._next = NextStep(self._combining)
        self._discards, self._strictest_policy = 0, strictest_policy(task)
        self._clock_zero: float | None = None
        self._heats = Heats() if isinstance(self._combining, Buffer) else None
        self._finish_if_due()

    def next_cohort(self) -> bool:
        if self.running and (self._all_applied or not self._combining.group):
            return False  # The last model is checked and scored by the whole fleet, not by its quickest.
        if self._evaluation_is_next:
            self.cohort = self._evaluations.cohort(able=self.able or 0, at_work=self._at_work)
            return True
        self.cohort = self.task.cohort
        if self._all_applied:
            return self._check_due
        return self._combining.wants_more(working=len(self._training), waiting=len(self._next.parts))

    def play(self, round_: Round) -> Script[None]:
        if self._clock_zero is None:
            self._clock_zero = round_.now - (self._model.latest.elapsed if self._model.latest else 0)
        yield from (self._evaluate(round_) if self._evaluation_is_next else self._train(round_))
        self._finish_if_due()

    def review(self, now: float) -> None:
        if self.running or self.short_since is None:
            return
        if self._next.is_possible and (self.able or 0) < self.cohort.min_devices:
            self._step(now)  # The fleet has no devices left for the groups that are missing.
            self._finish_if_due()
        elif self._spending:
            self._stop_if_spent(self._spending)

    def concerns(self, peer: Peer) -> bool:
        return super().concerns(peer) and peer.id not in self._next.used

    def obstacles(self, peer: Peer, now: float) -> tuple[str, ...]:
        if self._spending and not self._spending.has_left(peer.id):
            return (Reason.NO_BUDGET,)
        if peer.check_in.min_cohort > self._strictest_policy:
            return (Reason.COHORT_TOO_SMALL,)
        return super().obstacles(peer, now)

    def rank(self, peers: list[Peer]) -> list[Peer]:
        if spending := self._spending:
            # The least used go first, which keeps the worst device's epsilon down.
            return sorted(peers, key=lambda peer: spending.uploads(peer.id))
        return self._heats.like_the_first(peers) if self._heats and not self._evaluation_is_next else peers

    def note_refusal(self, round_: Round, peer: Peer, reason: Reason) -> None:
        if round_ is self._evaluations.running:
            return  # Too few rows to hold any out doesn't stop a device from training.
        super().note_refusal(round_, peer, reason)
        if reason == Reason.UPDATE_NOT_FINITE:
            self._next.diverged.add(peer.id)

    @property
    def _training(self) -> list[Round]:
        return [each for each in self.running if each is not self._evaluations.running]

    @property
    def _at_work(self) -> int:
        return sum(len(each.members) for each in self._training)

    @property
    def _all_applied(self) -> bool:
        return self._model.version >= self.rounds

    @property
    def _check_due(self) -> bool:
        """Only a later round's loss shows a wreck, so a late step that looks like one gets a round more."""
        return self._all_applied and self._model.lookout.suspects and not self._spending

    @property
    def _evaluation_due(self) -> bool:
        due = self._evaluations.is_due(self._model.version, is_last=self._all_applied)
        return due and not self._check_due

    @property
    def _evaluation_is_next(self) -> bool:
        return self._evaluation_due and not self._evaluations.running

    def _finish_if_due(self) -> None:
        if self._all_applied and not (self.done or self._check_due or self._evaluation_due):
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
        version, self._evaluations.running = self._model.version, round_
        try:
            row = yield from evaluate(self._task_sums(round_, Evaluation, version), self.task, self._entropy)
            row.task, row.round, (row.bytes_up, row.bytes_down) = self.id, version, round_.traffic
            self._tasks.add_evaluation(row)
        except (TooFew, BadSum) as problem:
            log.warning("%s, round %d is not evaluated: %s.", self.name, version, problem)
            round_.abandon()
        self._evaluations.note_done(version)

    def _train(self, round_: Round) -> Script[None]:
        model = self._model
        version, trained, lineage = model.version, model.checkpoint, model.lineage
        self._next.effort.begin()
        terms = self._next.terms = (self._combining.group and self._next.terms) or self._averaging.prepare()
        sums = self._task_sums(round_, Training, version + 1, **terms)
        try:
            parts = yield from self._average(round_, sums)
            if lineage == model.lineage:  # Otherwise it trained a model that has since been undone.
                parts = [model.rebased(replace(part, version=version), trained) for part in parts]
                self._take(parts, sums, round_.now)
        except TooFew as shortfall:
            self._lose(round_, sums, f"round {version + 1} starts again: {shortfall}")
            self._undo_if_most_diverge(version)
        except BadSum as fault:
            self._lose(round_, sums, f"round {version + 1} is discarded: {fault}")
            self._discard(sums, fault)

    def _average(self, round_: Round, sums: Sums) -> Script[list[Average]]:
        try:
            yield from sums.work("trained models")
            if self._heats:
                self._heats.note(round_.answered_after)
            parts = yield from self._averaging.average(sums)
        finally:
            self._next.effort.add(round_)
        self.note_contributors(round_)
        return parts

    def _lose(self, round_: Round, sums: Sums, what: str) -> None:
        log.warning("%s, %s.", self.name, what)
        round_.abandon()
        if sums.revealed and not self._combining.group:
            self._model.disown_attempts()

    def _discard(self, sums: Sums, fault: BadSum) -> None:
        self._averaging.back_off()
        if self._next.is_possible and sums.contributors:
            self._next.add([], sums.contributors)  # The step can do without this group.
            return
        self._discards += 1
        if self._discards >= MAX_DISCARDS:
            self._pause(f"{MAX_DISCARDS} sums in a row were discarded ({fault}); a device may be faulty")

    def _undo_if_most_diverge(self, version: int) -> None:
        """Devices that always diverge end up in one group, which says nothing about the model."""
        diverged, others = len(self._next.diverged), self._next.devices + self._at_work
        most = diverged >= self.task.cohort.min_devices and diverged > others
        if most and self._model.lookout.is_wreck(version, math.inf):
            self._undo("devices diverge on its model")

    def _take(self, parts: list[Average], sums: Sums, now: float) -> None:
        self._next.add(parts, sums.contributors)
        if self._next.is_due or self._all_applied:
            self._step(now)
        self._discards = self._next.failures

    def _step(self, now: float) -> None:
        average, lookout = self._next.combine(self._model.version), self._model.lookout
        if lookout.is_wreck(average.version, average.loss - average.loss_margin):
            self._undo(f"the loss leapt to {average.loss:.3g}")
        elif self._all_applied:
            lookout.note_sound(average.version)
        else:
            try:
                self._apply(average, now)
            except BadSum:
                self._next.failures += 1
                raise

    def _apply(self, average: Average, now: float) -> None:
        model = self._model
        row = RoundRow(
            task=self.id,
            round=model.version + 1,
            devices=average.devices,
            examples=average.examples,
            loss=average.loss,
            elapsed=now - (self._clock_zero or 0),
            epsilon=self._spending.epsilon if self._spending else None,
            clip=average.clip,
            **self._next.effort.columns(),
        )
        fleet = self._store.devices.count_with(self.cohort.labels) if self.task.algorithm.needs_fleet else 0
        self.done = not model.step(average, row, fleet=fleet)
        if not self.done:
            facts = {"task": self.name, "round": row.round, "devices": row.devices, "loss": row.loss}
            said = "%s, round %d of %d: %d devices, loss %.4g."
            log.info(said, self.name, row.round, self.rounds, row.devices, row.loss, extra={"facts": facts})
        self._next = NextStep(self._combining)
        if self.running[1:]:
            self._next.effort.begin()

    def _undo(self, sign: str) -> None:
        log.warning("%s, round %d is undone: %s.", self.name, self._model.version, sign)
        self._model.undo()
        self._next.clear()
        self.forget_refusals()
        if self._model.lookout.hopeless:
            self._pause(
                f"{MOST_WRECKS} rounds wrecked the model and were undone ({sign}); "
                "lower `learning_rate` or, if devices may be faulty, choose a robust [strategy]"
            )


def _averaging_for(
    task: Task, model: GlobalModel, entropy: Entropy
) -> PrivateAveraging | SingleUpdates | WeightedAveraging:
    if task.noise:
        return PrivateAveraging(task, model.plan, entropy, clip=model.latest.clip if model.latest else None)
    if isinstance(task.combining, Singles):
        return SingleUpdates(task, model.plan)
    return WeightedAveraging(task, model.plan, entropy)
