"""Keeps the dashboard in a process of its own, so that no page ever holds up a round."""

import json
import logging
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from coordinator.dashboard.access import Access
from coordinator.home import Home

log = logging.getLogger(__name__)

RESTART_SECONDS = 2.0


@contextmanager
def running_dashboard(home: Home, access: Access, *, json_logs: bool = False) -> Iterator[str]:
    """Yields its URL. The port is open at once, so a request that comes early only waits."""
    with access.listen() as listener:
        orders = {"home": str(home.path), "access": asdict(access), "json_logs": json_logs}
        keeper = _Keeper(listener, json.dumps(orders | {"listener": listener.fileno()}))
        try:
            yield access.url(listener.getsockname()[1])
        finally:
            keeper.stop()


class _Keeper:
    """Starts the process again if it dies."""

    def __init__(self, listener: socket.socket, orders: str) -> None:
        self._listener, self._orders = listener, orders
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._child = self._start()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        with self._lock, self._child:
            self._stopping.set()
            self._child.kill()  # It writes nothing, so it has nothing to finish.

    def _start(self) -> subprocess.Popen[bytes]:
        """Its input stays open for as long as this process lives, however that ends."""
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "coordinator.dashboard"],
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=[self._listener.fileno()],
            start_new_session=True,  # Ctrl-C is for this process to act on.
        )
        assert child.stdin
        with suppress(BrokenPipeError):
            child.stdin.write(f"{self._orders}\n".encode())
        return child

    def _watch(self) -> None:
        while True:
            status = self._child.wait()
            if self._stopping.wait(RESTART_SECONDS):
                return
            log.warning("The dashboard stopped with status %d, and is starting again.", status)
            with self._lock, self._child:
                if not self._stopping.is_set():
                    self._child = self._start()
