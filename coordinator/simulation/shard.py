"""The simulated devices of one worker. What they do follows from the cast and the orders so far."""

import gc
import sys
import threading
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from coordinator.simulation.blueprints import Cast
from coordinator.simulation.cloakroom import Cloakroom
from coordinator.simulation.simulated_device import SimulatedDevice
from coordinator.simulation.virtual_time import Processor
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.device.workshop import Bench
from edge_agent.host.command import printable
from edge_agent.transport.endpoint import Addressed
from edge_agent.transport.memory import LocalCrowd

MOST_REPORTS = 20
GC_THRESHOLD = 50_000
"""At Python's 700, an eighth of a large simulation goes on looking through devices that stay."""
HEAP_KEPT_BYTES = 31 << 20
"""Once glibc has freed a block this large, it keeps each round's memory and faults none in anew."""


class Order(NamedTuple):
    now: float
    packets: list[Addressed]
    arrivals: list[tuple[int, int]]
    """Each device's number, and a number for its visit."""
    dismissals: list[str]


class Outcome(NamedTuple):
    packets: list[Addressed]
    deadline: float
    departures: list[str]


class _BenchForEachThread(Bench, threading.local):
    pass


class Shard:
    def __init__(self, cast: Cast, even_share: int) -> None:
        """`even_share` is how many devices each worker would train at once, if a cohort were dealt evenly."""
        cast.population.require_reachable()
        self.steps = 0
        self._reported: set[str] = set()
        self._cast, self._bench, self._cloakroom = cast, _BenchForEachThread(), Cloakroom()
        self._devices: dict[str, SimulatedDevice] = {}
        self._belongings: dict[str, tuple[int, Equipment]] = {}
        self._leaving: list[str] = []
        self._crowd = LocalCrowd(self._devices)
        self._at_work: dict[str, Processor] = {}
        self._cleanup = ExitStack()
        self._even_share, self._helper = even_share, self._cleanup.enter_context(ThreadPoolExecutor(1))
        self._cleanup.enter_context(threadpool_limits(1, "blas"))  # Idle ones spin on the others' cores.
        self._cleanup.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(GC_THRESHOLD)
        np.empty(HEAP_KEPT_BYTES, np.uint8)

    def close(self) -> None:
        self._cleanup.close()
        self._cloakroom.close()
        for _, equipment in self._belongings.values():
            equipment.ledger.close()

    def step(self, order: Order) -> Outcome:
        self.steps += 1
        for index, visit in order.arrivals:
            self._admit(index, visit)
        for address in order.dismissals:
            self._devices[address].leave()
            self._crowd.wake(address)
        self._leaving += order.dismissals
        sent = self._crowd.step(order.packets, order.now)
        while self._at_work:
            self._work(list(self._at_work.values()))
            while self._at_work:
                self._crowd.wake(self._at_work.popitem()[0])
            sent += self._crowd.step([], order.now)
        departures = [address for address in self._leaving if self._devices[address].gone]
        for address in departures:
            self._see_off(address)
        return Outcome(sent, self._crowd.deadline, departures)

    def _work(self, processors: list[Processor]) -> None:
        """What is over its share goes to a second thread, on the core of a worker that had less to do."""
        surplus = min(max(len(processors) - self._even_share, 0), len(processors) // 2)
        for processor in processors[2 * surplus :]:
            processor.work()
        helping = [self._helper.submit(processor.work) for processor in processors[:surplus]]
        for processor in processors[surplus : 2 * surplus]:
            processor.work()
        wait(helping)

    def _admit(self, index: int, visit: int) -> None:
        notify = partial(self._report, self._cast.population.folder(index).name)
        equipment = replace(self._cast.equip(index, self._bench, visit=visit), notify=notify)
        self._cloakroom.give_back(index, equipment)
        address = equipment.identity.id
        on_work = partial(self._at_work.__setitem__, address)
        self._devices[address] = self._cast.animate(index, equipment, on_work, visit=visit)
        self._belongings[address] = (index, equipment)
        self._crowd.wake(address)

    def _report(self, device: str, event: Event) -> None:
        if event.kind == "sat_out" and len(self._reported) < MOST_REPORTS:
            line = printable(f"{device} sits out ({event.reason}): {event.message}")
            if line not in self._reported:
                self._reported.add(line)
                print(line, file=sys.stderr)

    def _see_off(self, address: str) -> None:
        index, equipment = self._belongings.pop(address)
        self._cloakroom.take_from(index, equipment)
        equipment.ledger.close()
        self._crowd.forget(address)
        self._leaving.remove(address)
        del self._devices[address]


_hosted: dict[str, Shard] = {}
"""A worker's calls share nothing but their module. These functions are those calls."""


def open_shard(name: str, cast: Cast, even_share: int) -> None:
    _hosted[name] = Shard(cast, even_share)


def step_shard(name: str, steps_so_far: int, order: Order) -> Outcome:
    if name not in _hosted or _hosted[name].steps != steps_so_far:
        raise BrokenExecutor("The worker has lost its devices.")
    return _hosted[name].step(order)


def close_shard(name: str) -> None:
    if shard := _hosted.pop(name, None):
        shard.close()
