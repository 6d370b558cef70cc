"""Runs graphs while compiling, to find shapes and to check the compiler's own work."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from coordinator.compiler.emitter import Emitter
from coordinator.compiler.graph import Value, nodes_in_order
from coordinator.compiler.passes import finish
from coordinator.compiler.shapes import OPSET
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.training.runtime import Arrays, Session

Given = Mapping[Value, NDArray[Any]]

# What the runtime or a device's vetting says, and the cure for it.
_CURES = {
    r"IR version|[Oo]pset \d+ is under development|support for domain": f"Use opset {OPSET} or lower.",
    r"non-standard": f"Export it with standard operators, at opset {OPSET} or lower.",
    r"NOT_IMPLEMENTED": "The runtime lacks that operator for these types. Use float32 there, or replace it.",
}
_OTHER_CURE = (
    "The file fails like this on made-up rows, as it was exported. Check that it allows any batch size and "
    "declares its shapes. If the module runs in torch, try torch's other exporter."
)


@contextmanager
def with_cure(opening: str = "") -> Iterator[None]:
    """Turns a device's refusal of a graph into advice for whoever exported it."""
    try:
        yield
    except SitOut as error:
        if error.reason is Reason.NO_RUNTIME:
            raise
        complaint = str(error.__cause__ or error)
        cure = next((cure for cause, cure in _CURES.items() if re.search(cause, complaint)), _OTHER_CURE)
        raise EdgefedError(f"{opening}{error}\n{cure}") from error


def run_model(model: bytes, inputs: Arrays, outputs: Sequence[str] | None = None) -> list[NDArray[Any]]:
    with with_cure():
        return Session(model, trusted=True).run(inputs, list(outputs) if outputs else None)


def evaluate(outputs: Sequence[Value], given: Given) -> list[NDArray[Any]]:
    """Works values out as a plan would."""
    return evaluate_each(outputs, [given])[0]


def evaluate_each(outputs: Sequence[Value], trials: Sequence[Given]) -> list[list[NDArray[Any]]]:
    """The same for several sets of arrays, with the graph loaded once."""
    outputs, emitter = finish(outputs), Emitter()
    read = {*outputs, *(value for node in nodes_in_order(outputs) for value in node.inputs)}
    inputs = {f"x{index}": value for index, value in enumerate(trials[0]) if value in read}
    graph = emitter.emit(inputs, {f"y{index}": value for index, value in enumerate(outputs)})
    with with_cure():
        session = Session(graph, trusted=True)
        return [session.run({n: given[v] for n, v in inputs.items()} | emitter.feed) for given in trials]
