"""How a device describes itself to the coordinator."""

import platform
import sys

from edge_agent import __version__
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.eligibility.termux import is_termux


def this_device(*, can_train: bool) -> CheckIn:
    system = "android" if is_termux() else sys.platform
    return CheckIn(__version__, f"{system}-{platform.machine().lower()}", can_train=can_train)
