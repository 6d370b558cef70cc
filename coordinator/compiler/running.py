"""Runs graphs while compiling, to find shapes and to check the compiler's own work."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from coordinator.compiler.emitter import Emitter
from coordinator.compiler.graph import Value, nodes_in_order
from coordinator.compiler.passes import finish
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.training.runtime import Arrays, Session


def run_model(model: bytes, inputs: Arrays, outputs: Sequence[str] | None = None) -> list[NDArray[Any]]:
    try:
        return Session(model, trusted=True).run(inputs, list(outputs) if outputs else None)
    except SitOut as error:
        if error.reason is Reason.NO_RUNTIME:
            raise
        raise EdgefedError(f"{error} Export the model again, at opset 21 or lower.") from error


def evaluate(outputs: Sequence[Value], given: Mapping[Value, NDArray[Any]]) -> list[NDArray[Any]]:
    """Works values out as a plan would."""
    outputs, emitter = finish(outputs), Emitter()
    read = {*outputs, *(value for node in nodes_in_order(outputs) for value in node.inputs)}
    inputs = {f"x{index}": value for index, value in enumerate(given) if value in read}
    graph = emitter.emit(inputs, {f"y{index}": value for index, value in enumerate(outputs)})
    return run_model(graph, {name: given[value] for name, value in inputs.items()} | emitter.feed)
