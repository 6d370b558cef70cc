"""The dashboard's process. It takes its orders from a line of input, and ends when the input closes."""

import gc
import json
import os
import socket
import sys
import threading
from pathlib import Path


def main() -> None:
    if not (line := sys.stdin.readline()):
        return
    orders = json.loads(line)
    threading.Thread(target=_end_with_parent, daemon=True).start()  # Before the imports, which are slow.

    import uvicorn

    from coordinator.dashboard.access import Access
    from coordinator.dashboard.app import make_app
    from coordinator.dashboard.rendering import compile_pages
    from coordinator.home import Home
    from coordinator.store.store import Store
    from edge_agent.host.command import log_to_terminal

    log_to_terminal(as_json=orders["json_logs"])
    home, access = Home(Path(orders["home"])), Access(**orders["access"])
    with Store(home.path) as store:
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
        uvicorn.Server(config).run([socket.socket(fileno=orders["listener"])])


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
