"""Turns an ONNX model into a plan: forward pass, gradients and optimiser step in standard operators.

Names are imported on first use, so that reading a task's settings doesn't load onnx.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coordinator.compiler.compiled import CompiledModel
    from coordinator.compiler.description import describe
    from coordinator.compiler.heads import with_head
    from coordinator.compiler.inspection import inspect_model
    from coordinator.compiler.pipeline import compile_model
    from coordinator.compiler.saving import with_weights

__all__ = ["CompiledModel", "compile_model", "describe", "inspect_model", "with_head", "with_weights"]

_MODULES = {
    "CompiledModel": "compiled",
    "compile_model": "pipeline",
    "describe": "description",
    "inspect_model": "inspection",
    "with_head": "heads",
    "with_weights": "saving",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
