"""The dashboard's process. It takes its orders from a line of input, and ends when the input closes."""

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

    from coordinator.dashboard.access import Access
    from coordinator.dashboard.server import serve_pages
    from coordinator.home import Home
    from edge_agent.host.command import log_to_terminal

    log_to_terminal(as_json=orders["json_logs"])
    listener = socket.socket(fileno=orders["listener"])
    serve_pages(Home(Path(orders["home"])), Access(**orders["access"]), listener)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
