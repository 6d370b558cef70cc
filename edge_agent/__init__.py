"""The device side of edgefed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_agent.core.errors import EdgefedError
    from edge_agent.training.trainer import Trainer

__all__ = ["EdgefedError", "Trainer"]

_MODULES = {"EdgefedError": "core.errors", "Trainer": "training.trainer"}


def __getattr__(name: str) -> object:
    # Importing on first use keeps `edge-agent --help` quick.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
