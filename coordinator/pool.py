"""Processes that take work off the coordinator: on this machine, or on a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from typing import Any, Protocol, TypeVar

from edge_agent.core.errors import EdgefedError

Result = TypeVar("Result")


class Pool(Protocol):
    """Each of the `workers` runs all its calls in one process, which can keep state between them.

    Once that process is lost, the calls raise BrokenExecutor.
    """

    workers: list[Executor]
    recovers: bool
    """Whether `replace` can work."""

    def replace(self, index: int) -> None:
        """Puts another process in the place of a lost one."""

    def close(self) -> None: ...


class LocalPool:
    """The last worker is this process, and works within `submit`. Give the others their calls first."""

    recovers = False

    def __init__(self, processes: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.workers: list[Executor] = [
            ProcessPoolExecutor(1, context, initializer=_follow_parent) for _ in range(processes - 1)
        ]
        self.workers.append(_Inline())

    def replace(self, index: int) -> None:
        raise EdgefedError(
            "A simulation process died, perhaps out of memory. Try fewer --workers. "
            'From Python, start the simulation under `if __name__ == "__main__":`.'
        )

    def close(self) -> None:
        for worker in self.workers:
            worker.shutdown(cancel_futures=True)


def submit(pool: Pool, index: int, function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """A worker that is lost already fails in the same way as one that is lost later: in the future."""
    try:
        return pool.workers[index].submit(function, *arguments)
    except BrokenExecutor as loss:
        failed: Future[Result] = Future()
        failed.set_exception(loss)
        return failed


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Inline(Executor):
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


def _follow_parent() -> None:
    """Ctrl-C is the parent's to handle, and a parent that is killed leaves no worker behind."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_after_parent, daemon=True).start()
