"""One run of a query: the batches of answers summed so far, stage by stage."""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.query_task import QueryTask
from coordinator.rounds.noisy_sum import NoisyTotal
from coordinator.store.tables import BatchRow, RunRow
from edge_agent.core.records import pack, unpack


class Tally:
    """It follows from the stored rows alone, so a restart neither asks again nor draws noise again."""

    def __init__(self, task: QueryTask, run: RunRow, batches: Sequence[BatchRow]) -> None:
        self.run, self.batches = run, list(batches)
        self.inquiry = task.inquiry(run.asked_at, run.seed)
        for stage in range(run.stage):
            self._conclude(stage)
        self.counted = {device for batch in self._of(run.stage) for device in batch.devices}
        """The devices that have answered the present stage."""

    def add(self, total: NoisyTotal, devices: list[str], **traffic: int) -> BatchRow:
        counts = {name: values.astype("<i8").tobytes() for name, values in total.counts.items()}
        self.batches.append(
            BatchRow(
                task=self.run.task,
                number=len(self.batches),
                stage=self.run.stage,
                devices=devices,
                totals=pack(counts),
                deviations=total.deviations,
                **traffic,
            )
        )
        self.counted.update(devices)
        return self.batches[-1]

    def end_stage(self) -> None:
        self._conclude(self.run.stage)
        self.run.stage += 1
        self.counted = set()

    def _of(self, stage: int) -> list[BatchRow]:
        return [batch for batch in self.batches if batch.stage == stage]

    def _conclude(self, stage: int) -> None:
        batches = self._of(stage)
        parts = [unpack(batch.totals, dict[str, bytes]) for batch in batches]
        totals = {
            name: np.sum([np.frombuffer(part[name], "<i8") for part in parts], axis=0) for name in parts[0]
        }
        deviations = {name: math.hypot(*(batch.deviations[name] for batch in batches)) for name in totals}
        self.inquiry.conclude(totals, deviations, sum(len(batch.devices) for batch in batches))
