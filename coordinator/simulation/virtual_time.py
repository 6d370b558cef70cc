"""What takes a simulated device time: its training steps, and its link."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from edge_agent.device.workshop import Stopwatch, run_at_once, settle


class Processor(Stopwatch):
    """A workshop's stopwatch and runner. A result is held until it is due."""

    def __init__(self, steps_per_second: float, on_work: Callable[["Processor"], None]) -> None:
        """`on_work` must see to it that `work` is called, on any thread, before the clock moves."""
        self.deadline = math.inf
        self.jobs_done = 0
        self._speed, self._on_work, self._steps, self._now = steps_per_second, on_work, 0, 0.0

    def start(self) -> None:
        self._steps = 0

    def after_step(self) -> float:
        self._steps += 1
        return self._steps / self._speed

    def run(self, work: Callable[[], Any]) -> Future[Any]:
        self._work, self._result = work, Future[Any]()
        self._on_work(self)
        return self._result

    def work(self) -> None:
        self.start()
        self._outcome = run_at_once(self._work)
        self.deadline = self._now + self._steps / self._speed

    def advance(self, now: float) -> None:
        self._now = now
        if now >= self.deadline:
            settle(self._outcome.result, self._result)
            self.jobs_done, self.deadline = self.jobs_done + 1, math.inf
            del self._work, self._outcome, self._result  # They hold a whole update.


class Link:
    """One direction: packets queue, and each takes time in proportion to its size."""

    def __init__(self, bytes_per_second: float) -> None:
        self._rate = bytes_per_second
        self._queue: deque[tuple[float, bytes]] = deque()

    @property
    def deadline(self) -> float:
        return self._queue[0][0] if self._queue else math.inf

    def put(self, packet: bytes, now: float) -> None:
        free_at = max(now, self._queue[-1][0]) if self._queue else now
        self._queue.append((free_at + len(packet) / self._rate, packet))

    def take(self, now: float) -> list[bytes]:
        arrived = []
        while self._queue and self._queue[0][0] <= now:
            arrived.append(self._queue.popleft()[1])
        return arrived

    def clear(self) -> None:
        self._queue.clear()
