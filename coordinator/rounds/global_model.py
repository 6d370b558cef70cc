"""A task's model on the server: its steps, their record in the store, and the form in which it goes down."""

import math
from dataclasses import replace

from coordinator.compression.downlink import Downlink
from coordinator.rounds.lookout import RECENT_ROUNDS, Lookout
from coordinator.store.tables import RoundRow
from coordinator.store.tasks import Tasks
from coordinator.strategies.average import Average
from coordinator.strategies.checkpoint import Checkpoint
from coordinator.task import Task
from edge_agent.core.errors import BadSum
from edge_agent.core.privacy.clipping import norm
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.randomness import Entropy


class GlobalModel:
    def __init__(self, task_id: str, task: Task, tasks: Tasks, entropy: Entropy) -> None:
        self._task_id, self._strategy, self._tasks, self._entropy = task_id, task.algorithm, tasks, entropy
        self.plan = tasks.plan(task_id)
        self.plan_parcel = Parcel.of(self.plan.to_bytes())
        self.version, checkpoint = tasks.checkpoint(task_id)
        """How many rounds have been applied."""
        self.checkpoint, self.lineage = self._strategy.begin(checkpoint), entropy(8).hex()
        self.downlink = Downlink(self.plan, self.checkpoint.models, exact=task.compression.name == "none")
        recent, first = tasks.rounds(task_id, after=self.version - RECENT_ROUNDS), tasks.round(task_id, 1)
        self.latest = recent[-1] if recent else None
        sound = self.version
        while tasks.has_checkpoint(task_id, sound - 1):  # They are kept from the last sound one on.
            sound -= 1
        self.lookout = Lookout(
            sound=sound,
            first_loss=first.loss if first else None,
            recent_losses=(row.loss for row in recent if row.loss is not None),
        )
        for row in recent:
            if row.step is not None and not row.undone:
                self.lookout.note_step(row.round, row.step)

    def rebased(self, part: Average, trained: Checkpoint) -> Average:
        """A late change to a statistic can't just be added: a variance could end up below zero."""
        if trained is self.checkpoint or not self.plan.statistics:
            return part
        update, then, now = part.updates[0], trained.weights, self.checkpoint.weights
        return replace(
            part,
            updates={
                0: update | {name: update[name] + then[name] - now[name] for name in self.plan.statistics}
            },
        )

    def step(self, average: Average, row: RoundRow, *, fleet: int) -> bool:
        """Returns False, and changes nothing, if the task has been paused or cancelled meanwhile."""
        after = self._strategy.advance(self.checkpoint, average, statistics=self.plan.statistics, fleet=fleet)
        if not after.finite:
            raise BadSum("the model would hold NaN or infinity")
        self.lookout.note_loss(average.version, average.loss)
        row.step = math.hypot(*(norm(each.ravel()) for each in average.updates.get(after.main, {}).values()))
        if not self._tasks.commit_round(row, after, keep_from=self.lookout.sound):
            return False
        self.lookout.note_step(row.round, row.step)
        self.version, self.latest = row.round, row
        self._publish(after)
        return True

    def undo(self) -> None:
        """Back to the last sound model. The rounds since then stay on record, so numbers never go back."""
        self.checkpoint = self._tasks.undo(self._task_id, sound=self.lookout.sound, latest=self.version)
        self.lookout.note_undo(self.version)
        self.disown_attempts()

    def disown_attempts(self) -> None:
        """After work that devices take to have counted, and that didn't."""
        self.lineage = self._entropy(8).hex()
        self._publish(self._strategy.begin(self.checkpoint))

    def _publish(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.downlink.advance(checkpoint.models)
