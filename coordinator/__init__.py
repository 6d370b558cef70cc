"""The server side of edgefed."""

from typing import TYPE_CHECKING

from edge_agent.host.exports import on_first_use

if TYPE_CHECKING:
    from coordinator.client import Client
    from coordinator.compiler import compile_model
    from coordinator.simulation.population import Population
    from coordinator.simulation.simulate import simulate

__all__ = ["Client", "Population", "compile_model", "simulate"]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        Client="client",
        compile_model="compiler",
        Population="simulation.population",
        simulate="simulation.simulate",
    )
