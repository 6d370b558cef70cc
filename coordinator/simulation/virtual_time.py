"""What takes a simulated device time: its training steps, and its link."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from edge_agent.device.workshop import Stopwatch, run_at_once, settle


class Processor(Stopwatch):
    """A workshop's stopwatch and runner. Work is done at once, and its result held until it is due."""

    def __init__(self, steps_per_second: float) -> None:
        self.deadline = math.inf
        self.jobs_done = 0
        self._speed, self._steps, self._now = steps_per_second, 0, 0.0
        self._held: tuple[Future[Any], Future[Any]] | None = None

    def start(self) -> None:
        self._steps = 0

    def after_step(self) -> float:
        self._steps += 1
        return self._steps / self._speed

    def run(self, work: Callable[[], Any]) -> Future[Any]:
        self.start()
        result: Future[Any] = Future()
        self._held = (run_at_once(work), result)
        self.deadline = self._now + self._steps / self._speed
        self.advance(self._now)
        return result

    def advance(self, now: float) -> None:
        self._now = now
        if self._held and now >= self.deadline:
            (outcome, result), self._held, self.deadline = self._held, None, math.inf
            settle(outcome.result, result)
            self.jobs_done += 1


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
