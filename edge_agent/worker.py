"""The one thread that does a device's work."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self

from edge_agent.device.workshop import settle
from edge_agent.eligibility import lower_priority

PATIENCE_SECONDS = 5


class Worker:
    """Unlike an executor's thread, it lets the agent stop even if an application's dataset hangs."""

    def __init__(self, on_done: Callable[[], None], *, low_priority: bool) -> None:
        self._on_done, self._low_priority = on_done, low_priority
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="edge-agent-work", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)
        self._thread.join(PATIENCE_SECONDS)

    def run(self, work: Callable[[], Any]) -> Future[Any]:
        self._queue.put((work, future := Future[Any]()))
        return future

    def _work(self) -> None:
        if self._low_priority:
            lower_priority()
        while item := self._queue.get():
            settle(*item)
            del item  # It holds the round's data.
            self._on_done()
