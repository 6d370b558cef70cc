"""Expands and sums a cohort's masks on a pool's workers. They are given seeds, and never an upload."""

import logging
import time
from collections.abc import Sequence

from coordinator.pool import Pool, submit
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
        shards = {index: masks[index::count] for index in range(count)}
        wait = LEAST_WAIT + expanded / count / SLOWEST_BYTES_PER_SECOND
        try:
            if self._add_shards(vector, rings, shards, wait):
                for index in shards:
                    self._pool.replace(index)
                if error := self._add_shards(vector, rings, shards, wait):
                    raise error
        except Exception as error:
            log.warning("The coordinator is removing masks itself. %s", str(error) or "No answer came.")
            apply_masks(vector, [mask for shard in shards.values() for mask in shard])
        return None

    def _add_shards(
        self, vector: Vector, rings: list[Ring], shards: dict[int, Sequence[Mask]], wait: float
    ) -> Exception | None:
        """Takes those that are done out of `shards`, and returns why any is left. They share one wait."""
        pending = {index: submit(self._pool, index, sum_masks, rings, shards[index]) for index in shards}
        give_up_at, failure = time.monotonic() + wait, None
        for index in list(pending):
            try:
                total = pending.pop(index).result(max(give_up_at - time.monotonic(), 0))
            except Exception as error:  # A worker may also run out of memory, or lack edgefed.
                failure = error
                continue
            for values, more in zip(vector, total, strict=True):
                values += more
            del shards[index]
        return failure


def sum_masks(rings: Sequence[Ring], masks: Sequence[Mask]) -> Vector:
    apply_masks(total := [ring.zeros() for ring in rings], masks)
    return total
