"""The device side of edgefed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_agent.agent import Agent
    from edge_agent.core.errors import EdgefedError
    from edge_agent.device.events import Event
    from edge_agent.eligibility import Verdict
    from edge_agent.enrol import enroll
    from edge_agent.training.trainer import Trainer

__all__ = ["Agent", "EdgefedError", "Event", "Trainer", "Verdict", "enroll"]
__version__ = "0.1.0"

_MODULES = {
    "Agent": "agent",
    "EdgefedError": "core.errors",
    "Event": "device.events",
    "Trainer": "training.trainer",
    "Verdict": "eligibility",
    "enroll": "enrol",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Importing on first use keeps `edge-agent --help` quick.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
