"""Simulated devices, dealt over processes. The real agent code runs in each, with its state in memory."""

import gc
import math
import multiprocessing
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

import msgpack

from edge_agent import __version__
from edge_agent.core.errors import EdgefedError
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import derive_key, seeded
from edge_agent.data import Datasets
from edge_agent.device.conditions import Always
from edge_agent.device.device import Device
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.device.workshop import Bench, Workshop, run_at_once
from edge_agent.host.command import printable
from edge_agent.state.ledger import Ledger
from edge_agent.transport.endpoint import Addressed
from edge_agent.transport.memory import LocalCrowd

_GC_THRESHOLD = 50_000
"""At Python's 700, an eighth of a large simulation goes on looking through devices that stay."""


@dataclass(frozen=True)
class Blueprint:
    """All that a simulated device does follows from this."""

    secret: bytes
    data: Path
    trust: Trust
    policy: Policy
    skips_crypto: bool = False

    def equip(self, bench: Bench) -> Equipment:
        workshop = Workshop(self.data, Datasets(self.data), self.policy, Always(), bench, run_at_once)
        entropy = seeded(derive_key(self.secret, "entropy"))
        notify = partial(_report_sitting_out, self.data.name, set())
        return Equipment(
            SigningKey(self.secret),
            self.trust,
            workshop,
            Ledger(None),
            entropy,
            notify,
            skips_crypto=self.skips_crypto,
        )


def _report_sitting_out(device: str, reported: set[str], event: Event) -> None:
    if event.kind == "sat_out" and event.message not in reported:
        reported.add(event.message)
        print(printable(f"{device} sits out ({event.reason}): {event.message}"), file=sys.stderr)


def local_crowd(blueprints: Sequence[Blueprint]) -> LocalCrowd:
    bench = Bench()
    devices = (Device(blueprint.equip(bench), CheckIn(__version__, "simulated")) for blueprint in blueprints)
    return LocalCrowd({device.id: device for device in devices})


class ParallelCrowd:
    """All processes take each step together, so the outcome doesn't depend on how many there are."""

    def __init__(self, blueprints: Sequence[Blueprint], processes: int) -> None:
        self.deadline = -math.inf
        self._usual_thresholds = gc.get_threshold()
        gc.set_threshold(_GC_THRESHOLD)
        self._shards = {
            SigningKey(blueprint.secret).id: index % processes for index, blueprint in enumerate(blueprints)
        }
        self._workers: list[tuple[multiprocessing.process.BaseProcess, Connection]] = []
        context = multiprocessing.get_context("spawn")
        for shard in range(1, processes):
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(blueprints[shard::processes], theirs), daemon=True)
            process.start()
            theirs.close()
            self._workers.append((process, ours))
        self._own = local_crowd(blueprints[::processes])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        gc.set_threshold(*self._usual_thresholds)
        for process, _connection in self._workers:
            process.kill()
            process.join()

    def step(self, packets: list[Addressed], now: float) -> list[Addressed]:
        def for_shard(shard: int) -> list[Addressed]:
            return [
                packet
                for packet in packets
                if packet[0].startswith(EVERYONE) or self._shards.get(packet[0]) == shard
            ]

        try:
            for shard, (_, connection) in enumerate(self._workers, 1):
                connection.send_bytes(msgpack.packb((for_shard(shard), now)))
            sent, self.deadline = self._own.step(for_shard(0), now), self._own.deadline
            for _, connection in self._workers:
                more, deadline = msgpack.unpackb(connection.recv_bytes(), use_list=False)
                sent += more
                self.deadline = min(self.deadline, deadline)
        except (EOFError, ConnectionError) as error:
            raise EdgefedError(
                "A simulation process died, perhaps out of memory. Try fewer --workers."
            ) from error
        return sent


def _work(blueprints: Sequence[Blueprint], connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(_GC_THRESHOLD)
    crowd = local_crowd(blueprints)
    with suppress(EOFError, ConnectionError):
        while True:
            sent = crowd.step(*msgpack.unpackb(connection.recv_bytes(), use_list=False))
            connection.send_bytes(msgpack.packb((sent, crowd.deadline)))
