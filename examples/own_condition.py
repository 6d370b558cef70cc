"""An agent that also stands back while the application is busy, which it shows by keeping a file.

Run it in an enrolled home, with the path of that file.
"""

import logging
import sys
from pathlib import Path

from edge_agent import Agent, Verdict

busy = Path(sys.argv[1])


def application_is_idle() -> Verdict:
    return Verdict(
        not busy.exists(), "the application is busy" if busy.exists() else "the application is idle"
    )


logging.basicConfig(level=logging.INFO, format="%(message)s")
Agent(conditions={"application": application_is_idle}).run()
