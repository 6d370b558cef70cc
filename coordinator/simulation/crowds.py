"""Simulated devices, dealt over a pool's workers."""

import logging
import math
import secrets
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from tempfile import TemporaryFile

import msgpack

from coordinator.pool import Pool, submit
from coordinator.simulation.blueprints import Cast
from coordinator.simulation.shard import Order, Outcome, close_shard, open_shard, step_shard
from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.transport.endpoint import Addressed

log = logging.getLogger(__name__)

MAX_RETRIES = 3


class ParallelCrowd:
    """All workers take each step together, so the outcome doesn't depend on how many there are."""

    def __init__(self, cast: Cast, pool: Pool, *, even_share: int) -> None:
        self._shards = [_RemoteShard(cast, pool, index, even_share) for index in range(len(pool.workers))]
        self._homes: dict[str, _RemoteShard] = {}

    def __contains__(self, address: str) -> bool:
        return address in self._homes

    @property
    def deadline(self) -> float:
        return min(shard.deadline for shard in self._shards)

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def admit(self, index: int, address: str, *, visit: int = 0) -> None:
        """A device always goes to the same shard, which has what it left behind."""
        self._homes[address] = shard = self._shards[index % len(self._shards)]
        shard.arrivals.append((index, visit))
        shard.deadline = -math.inf

    def dismiss(self, address: str) -> None:
        self._homes[address].dismissals.append(address)
        self._homes[address].deadline = -math.inf

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        for packet in packets:
            if shard := self._homes.get(packet[0]):
                shard.packets.append(packet)
            elif packet[0].startswith(EVERYONE):
                for shard in self._shards:
                    shard.packets.append(packet)
        due = [shard for shard in self._shards if shard.packets or shard.deadline <= now]
        for shard in due:
            shard.begin(now)
        outcomes = [shard.finish() for shard in due]
        for outcome in outcomes:
            for address in outcome.departures:
                del self._homes[address]
        return [packet for outcome in outcomes for packet in outcome.packets]


class _RemoteShard:
    """If its worker is lost, another is given the same orders, and so comes to the same state."""

    def __init__(self, cast: Cast, pool: Pool, index: int, even_share: int) -> None:
        self.deadline = math.inf
        self.packets: list[Addressed] = []
        self.arrivals: list[tuple[int, int]] = []
        self.dismissals: list[str] = []
        self._cast, self._pool, self._index, self._even_share = cast, pool, index, even_share
        self._journal = TemporaryFile()  # noqa: SIM115
        self._steps = 0
        self._open()

    def close(self) -> None:
        self._journal.close()
        with suppress(BrokenExecutor):
            submit(self._pool, self._index, close_shard, self._name).result()

    def begin(self, now: float) -> None:
        order = Order(now, self.packets, self.arrivals, self.dismissals)
        self.packets, self.arrivals, self.dismissals = [], [], []
        if self._pool.recovers:
            self._journal.write(msgpack.packb(order))
        self._outcome = self._submit(self._steps, order)
        self._steps += 1

    def finish(self) -> Outcome:
        try:
            self._opening.result()
            outcome = self._outcome.result()
        except BrokenExecutor:
            outcome = self._recover()
        self.deadline = outcome.deadline
        return outcome

    def _open(self) -> None:
        self._name = secrets.token_hex(8)
        self._opening = submit(self._pool, self._index, open_shard, self._name, self._cast, self._even_share)

    def _submit(self, step: int, order: Order) -> Future[Outcome]:
        return submit(self._pool, self._index, step_shard, self._name, step, order)

    def _recover(self) -> Outcome:
        for _ in range(MAX_RETRIES):
            self._pool.replace(self._index)
            log.warning("A worker was lost. Another is repeating its part of the simulation.")
            with suppress(BrokenExecutor):
                self._open()
                self._journal.seek(0)
                for step, order in enumerate(msgpack.Unpacker(self._journal, max_buffer_size=0)):
                    outcome = self._submit(step, Order(*order)).result()
                return outcome
        raise EdgefedError(
            f"{MAX_RETRIES + 1} workers in a row died on the same devices, perhaps out of memory. "
            "Give the cluster more workers, or each more memory."
        )
