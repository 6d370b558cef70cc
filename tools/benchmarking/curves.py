"""A simulation's test accuracy round by round. The store keeps only the latest models, so it looks on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np

from coordinator.store.tables import RoundRow
from coordinator.store.tasks import Tasks
from coordinator.strategies.checkpoint import Checkpoint
from edge_agent.training.trainer import Trainer


@dataclass(frozen=True)
class Point:
    round: int
    elapsed: float
    accuracy: float


class _Reached(BaseException):
    """Not an Exception, which the coordinator would take for a failed round."""


@contextmanager
def watching(
    test: tuple[np.ndarray, np.ndarray],
    *,
    until: float = 2,
    on_point: Callable[[Point], None] = lambda _: None,
) -> Iterator[list[Point]]:
    """A simulation that runs inside ends once its accuracy reaches `until`."""
    points, trainers, commit = [], [], Tasks.commit_round

    def commit_and_score(tasks: Tasks, row: RoundRow, checkpoint: Checkpoint, **options: object) -> bool:
        committed = commit(tasks, row, checkpoint, **options)
        trainers[:] = trainers or [Trainer(tasks.plan(row.task))]
        trainers[0].set_weights(checkpoint.weights)
        points.append(Point(row.round, row.elapsed, trainers[0].evaluate(*test).accuracy))
        on_point(points[-1])
        if points[-1].accuracy >= until:
            raise _Reached
        return committed

    with patch.object(Tasks, "commit_round", commit_and_score), suppress(_Reached):
        yield points
