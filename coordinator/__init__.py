"""The server side of edgefed."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coordinator.client import Client
    from coordinator.compiler import compile_model
    from coordinator.simulation.population import Population
    from coordinator.simulation.simulate import simulate

__all__ = ["Client", "Population", "compile_model", "simulate"]

_MODULES = {
    "Client": "client",
    "compile_model": "compiler",
    "Population": "simulation.population",
    "simulate": "simulation.simulate",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Importing on first use keeps `edgefed --help` quick.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
