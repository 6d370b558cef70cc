"""The one module that imports onnxruntime."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from edge_agent.core.errors import Reason, SitOut
from edge_agent.training.vetting import vet_graph

Arrays = Mapping[str, NDArray[Any]]

_FATAL_ONLY = 4


def load_runtime() -> Any:
    # Official wheels report to their vendor unless this is set before the first import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Unsupported platform")  # Harmless, on Termux.
            import onnxruntime
    except (ImportError, OSError) as error:
        raise SitOut(
            Reason.NO_RUNTIME,
            f"ONNX Runtime can't be imported ({error}). Install it with `pip install 'edgefed[train]'`, "
            "or on Termux with `pkg install python-onnxruntime`.",
        ) from error
    return onnxruntime


class Session:
    """A loaded ONNX model. Raises SitOut if it doesn't run, or is unsafe and not the user's own.

    One that is `repeated` keeps its working memory between calls, and less of it if `frugal`.
    """

    def __init__(
        self,
        model: bytes,
        *,
        threads: int = 1,
        trusted: bool = False,
        repeated: bool = False,
        frugal: bool = False,
    ) -> None:
        if not trusted:
            vet_graph(model)
        runtime = load_runtime()
        with _blaming_the_graph():
            self._session = runtime.InferenceSession(
                model,
                _options(runtime, threads, repeated, frugal),
                providers=["CPUExecutionProvider"],
                enable_fallback=False,
            )

    def run(self, inputs: Arrays, outputs: list[str] | None = None) -> list[NDArray[Any]]:
        with _blaming_the_graph():
            return list(self._session.run(outputs, dict(inputs)))

    def bind(self, inputs: Arrays, outputs: Arrays) -> "BoundCall":
        """Takes from each mapping what the graph has a place for."""
        taken, given = self._session.get_inputs(), self._session.get_outputs()
        with _blaming_the_graph():
            inputs = {port.name: inputs[port.name] for port in taken}
            outputs = {port.name: outputs[port.name] for port in given}
        return BoundCall(self._session, inputs, outputs)


class BoundCall:
    """A call that reads and writes fixed contiguous arrays in place.

    An output may share an input's memory only if that input's other readers must run first. Otherwise the
    runtime gives wrong values and no error.
    """

    def __init__(self, session: Any, inputs: Arrays, outputs: Arrays) -> None:
        self._arrays = (inputs, outputs)  # The runtime holds only their addresses.
        self._run = session.run_with_iobinding
        self._binding = session.io_binding()
        with _blaming_the_graph():
            for bind, arrays in ((self._binding.bind_input, inputs), (self._binding.bind_output, outputs)):
                for name, array in arrays.items():
                    bind(name, "cpu", 0, array.dtype.type, list(array.shape), array.ctypes.data)

    def __call__(self) -> None:
        try:
            self._run(self._binding)
        except Exception as error:
            raise _bad_graph(error) from error


def _options(runtime: Any, threads: int, repeated: bool, frugal: bool) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    # The compiler has already chosen each node's form.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without an arena, every step of a large model gets fresh pages from the system. With one, memory only
    # comes back when the session ends.
    options.enable_cpu_mem_arena = repeated
    # A pattern saves an allocation for each node, but is a second block beside what the first call took.
    options.enable_mem_pattern = not frugal
    # Reuse holds a dead value's memory for a later one of its size. Freed at once, it is taken while cached.
    options.enable_mem_reuse = False
    # Waking a thread takes longer than most nodes do, so threads spin, but only during a call.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Otherwise the runtime guesses, and could read the bytes as a format that wasn't vetted.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


@contextmanager
def _blaming_the_graph() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtime's errors share no narrower base.
        raise _bad_graph(error) from error


def _bad_graph(error: Exception) -> SitOut:
    return SitOut(Reason.BAD_PLAN, f"ONNX Runtime can't run the graph: {str(error).strip():.400}")
