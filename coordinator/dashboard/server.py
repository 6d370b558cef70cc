"""Serves the application on a socket that is already open."""

import gc
import os
import socket
import time
from contextlib import suppress

import uvicorn

from coordinator.dashboard.access import Access
from coordinator.dashboard.app import make_app
from coordinator.dashboard.rendering import compile_pages
from coordinator.home import Home
from coordinator.store.outage import Outage
from coordinator.store.store import Store

RETRY_SECONDS = 1.0


def serve_pages(home: Home, access: Access, listener: socket.socket) -> None:
    with _open_store(home) as store:
        config = uvicorn.Config(
            make_app(home, store, access),
            ssl_certfile=access.certificate,
            ssl_keyfile=access.key,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        compile_pages()
        gc.freeze()  # Or a full collection would go through every module, in the middle of some request.
        os.nice(5)
        uvicorn.Server(config).run([listener])


def _open_store(home: Home) -> Store:
    """Waits out an outage in silence: `serve` meets the same one, and explains it."""
    while True:
        with suppress(Outage):
            return Store(home.path)
        time.sleep(RETRY_SECONDS)
