"""One run of a query: the batches of answers summed so far, stage by stage."""

import math
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coordinator.queries.pacing import Turnout
from coordinator.query_output.wording import not_counted
from coordinator.query_task import QueryTask
from coordinator.rounds.noisy_sum import NoisyTotal
from coordinator.store.tables import BatchRow, RoundRow, RunRow
from edge_agent.core.privacy.accounting import epsilon_for
from edge_agent.core.queries import Question
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import require


class Tally:
    """It follows from the stored rows alone, so a restart neither asks again nor draws noise again."""

    def __init__(self, task: QueryTask, run: RunRow, batches: Sequence[BatchRow]) -> None:
        self._task, self.run, self._batches = task, run, list(batches)
        self.inquiry = task.inquiry(run.asked_at, run.seed)
        for stage in range(run.stage):
            self._conclude(stage)
        self.counted = {device for batch in self._of(run.stage) for device in batch.devices}
        """The devices that have answered the present stage."""

    @property
    def question(self) -> Question:
        assert self.inquiry.question, "the run has had its last stage"
        return self.inquiry.question

    def add(self, total: NoisyTotal, devices: list[str], traffic: tuple[int, int]) -> BatchRow:
        counts = {name: values.astype("<i8").tobytes() for name, values in total.counts.items()}
        self._batches.append(
            BatchRow(
                task=self.run.task,
                number=len(self._batches),
                stage=self.run.stage,
                devices=devices,
                totals=pack(counts),
                deviations=total.deviations,
                bytes_up=traffic[0],
                bytes_down=traffic[1],
            )
        )
        self.counted.update(devices)
        return self._batches[-1]

    def end_stage(self) -> None:
        self._conclude(self.run.stage)
        self.run.stage += 1
        self.counted = set()

    def finish(self, turnout: Turnout, sat_out: dict[str, int], date: float) -> RoundRow:
        """Gives the run its result."""
        noise, privacy, target = self._task.noise, self._task.privacy, self._task.query.devices
        self.run.result = self.inquiry.result() | {
            "epsilon": privacy.epsilon if noise else None,
            "delta": privacy.delta if noise else None,
            "sat_out": sat_out,
            "absent": 0 if target and turnout.counted >= target else turnout.left,
        }
        return RoundRow(
            task=self.run.task,
            round=self.run.number,
            finished=time.time(),
            devices=turnout.counted,
            seconds=date - self.run.asked_at,
            bytes_up=sum(batch.bytes_up for batch in self._batches),
            bytes_down=sum(batch.bytes_down for batch in self._batches),
            attempts=len(self._batches),
            epsilon=epsilon_for(self.run.number * noise.task_rho, privacy.delta) if noise else None,
        )

    def fail(self, turnout: Turnout, sat_out: dict[str, int]) -> None:
        """Gives the run the reason why it has no result."""
        at_hand = turnout.left if turnout.at_hand is None else min(turnout.at_hand, turnout.left)
        sentences = [
            "no result.",
            self._task.too_few(f"{at_hand} could answer")
            if at_hand < self._task.fewest
            else "Its last round was lost.",
            *not_counted(sat_out, turnout.left - at_hand),
        ]
        self.run.failure = " ".join(sentences).removesuffix(".")

    def _of(self, stage: int) -> list[BatchRow]:
        return [batch for batch in self._batches if batch.stage == stage]

    def _conclude(self, stage: int) -> None:
        batches = self._of(stage)
        parts = [unpack(batch.totals, dict[str, bytes]) for batch in batches]
        totals = {name: _add([np.frombuffer(part[name], "<i8") for part in parts]) for name in parts[0]}
        deviations = {name: math.hypot(*(batch.deviations[name] for batch in batches)) for name in totals}
        self.inquiry.conclude(totals, deviations, sum(len(batch.devices) for batch in batches))


def _add(counts: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    fits = np.abs(np.sum(counts, axis=0, dtype=np.float64)).max() < 0.99 * 2**63
    require(bool(fits), "The totals are too large to add up. Ask fewer devices, with `devices` or `labels`.")
    total: NDArray[np.int64] = np.sum(counts, axis=0)
    return total
