"""Turns an ONNX model into a plan: forward pass, gradients and optimiser step in standard operators.

Names are imported on first use, so that reading a task's settings doesn't load onnx.
"""

from typing import TYPE_CHECKING

from edge_agent.host.exports import on_first_use

if TYPE_CHECKING:
    from coordinator.compiler.compiled import CompiledModel
    from coordinator.compiler.description import describe
    from coordinator.compiler.heads import with_head
    from coordinator.compiler.inspection import inspect_model
    from coordinator.compiler.pipeline import compile_model
    from coordinator.compiler.saving import with_weights

__all__ = ["CompiledModel", "compile_model", "describe", "inspect_model", "with_head", "with_weights"]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        CompiledModel="compiled",
        compile_model="pipeline",
        describe="description",
        inspect_model="inspection",
        with_head="heads",
        with_weights="saving",
    )
