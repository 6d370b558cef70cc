"""Expands and sums a cohort's masks on a pool's workers. They are given seeds, and never an upload."""

import logging
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress

from coordinator.pool import Pool, submit
from edge_agent.core.errors import EdgefedError
from edge_agent.core.masking.ring import Mask, Ring, Vector, apply_masks

log = logging.getLogger(__name__)

WORTH_SENDING_BYTES = 100_000_000
"""Expanding less than this takes about as long as asking a cluster to."""
LEAST_WAIT, SLOWEST_BYTES_PER_SECOND = 10, 100_000_000


class ShardedMasks:
    """Stands in for `apply_masks`. A shard that the workers can't do is done here, so no round is lost."""

    def __init__(self, pool: Pool, *, worth_sending: int = WORTH_SENDING_BYTES) -> None:
        self._pool, self._worth_sending = pool, worth_sending

    def __call__(self, vector: Vector, masks: Sequence[Mask]) -> None:
        expanded = len(masks) * sum(values.nbytes for values in vector)
        if expanded < self._worth_sending:
            return apply_masks(vector, masks)
        rings, count = [Ring(8 * values.itemsize, len(values)) for values in vector], len(self._pool.workers)
        shards = [masks[index::count] for index in range(count)]
        pending = [submit(self._pool, index, sum_masks, rings, shard) for index, shard in enumerate(shards)]
        wait = LEAST_WAIT + expanded / count / SLOWEST_BYTES_PER_SECOND
        for index, shard in enumerate(shards):
            for values, more in zip(
                vector, self._collect(index, pending.pop(0), rings, shard, wait), strict=True
            ):
                values += more
        return None

    def _collect(
        self, index: int, pending: Future[Vector], rings: list[Ring], shard: Sequence[Mask], wait: float
    ) -> Vector:
        with suppress(BrokenExecutor, TimeoutError):
            return pending.result(wait)
        try:
            self._pool.replace(index)
            return submit(self._pool, index, sum_masks, rings, shard).result(wait)
        except (BrokenExecutor, TimeoutError, EdgefedError) as error:
            log.warning("The coordinator is removing masks itself. %s", error)
            return sum_masks(rings, shard)


def sum_masks(rings: Sequence[Ring], masks: Sequence[Mask]) -> Vector:
    apply_masks(total := [ring.zeros() for ring in rings], masks)
    return total
