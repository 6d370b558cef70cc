"""A pool of workers on a Dask cluster."""

import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from edge_agent import __version__
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require

try:
    from distributed import Client, KilledWorker
except ModuleNotFoundError as error:
    raise EdgefedError("--cluster needs Dask. Install edgefed with its [cluster] extra.") from error

CONNECT_SECONDS, WATCH_SECONDS = 10, 1


class ClusterPool:
    """One worker for each of the cluster's processes. With none left, it waits `patience` seconds for one."""

    recovers = True

    def __init__(self, address: str, *, patience: float) -> None:
        self._address, self._patience = address, patience
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise EdgefedError(
                f"No Dask scheduler answers at {address} ({error}). Give the address that it printed."
            ) from error
        try:
            self._places = self._living()
            self._require_same_version()
        except BaseException:
            self._client.close()
            raise
        self.workers: list[Executor] = [_Pinned(self._client, place) for place in self._places]

    def replace(self, index: int) -> None:
        self.workers[index].shutdown(wait=False)
        failed, self._places[index] = self._places[index], ""  # One that hangs is still listed.
        self._places[index] = min(
            self._living(), key=lambda place: (place == failed, self._places.count(place))
        )
        self.workers[index] = _Pinned(self._client, self._places[index])

    def close(self) -> None:
        for worker in self.workers:
            worker.shutdown(wait=False, cancel_futures=True)
        self._client.close()

    def _living(self) -> list[str]:
        give_up_at = time.monotonic() + self._patience
        while not (places := _places(self._client)) and time.monotonic() < give_up_at:
            time.sleep(0.2)
        require(
            bool(places), f"The cluster at {self._address} has no workers. Start some with `dask worker`."
        )
        return places

    def _require_same_version(self) -> None:
        for place, version in self._client.run(_version, on_error="return").items():
            require(
                version == __version__,
                f"The worker at {place} doesn't have edgefed {__version__} ({version}). Install it there.",
            )


class _Pinned(ThreadPoolExecutor):
    """Dask would keep a call for a worker that has died waiting for ever, so a thread watches over it."""

    def __init__(self, client: Client, place: str) -> None:
        super().__init__(1)
        self._client, self._place = client, place

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            return super().submit(self._call, partial(fn, *args, **kwargs))
        except RuntimeError as error:
            raise BrokenExecutor("The worker has been given up.") from error

    def _call(self, call: Callable[[], Any]) -> Any:
        with suppress(KilledWorker, CancelledError):
            if self._client.status == "running":
                remote = self._client.submit(_run, _Opaque(call), workers=[self._place], pure=False)
                while True:
                    with suppress(TimeoutError):
                        return remote.result(WATCH_SECONDS)
                    if self._place not in _places(self._client):
                        break
        raise BrokenExecutor(f"The worker at {self._place} is gone.")


class _Opaque:
    """Keeps Dask from searching a call's arguments for tasks of its own."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call


def _run(work: _Opaque) -> Any:
    return work.call()


def _version() -> str:
    return __version__


def _places(client: Client) -> list[str]:
    with suppress(OSError):  # Without a timeout, Dask waits for ever for a scheduler that hangs.
        if client.status == "running":
            return sorted(client.nthreads(callback_timeout=CONNECT_SECONDS))
    return []
