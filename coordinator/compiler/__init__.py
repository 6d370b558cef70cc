"""Turns an ONNX model into a plan: forward pass, gradients and optimiser step in standard operators."""

from coordinator.compiler.compiled import CompiledModel
from coordinator.compiler.description import describe
from coordinator.compiler.model_file import with_weights
from coordinator.compiler.pipeline import compile_model

__all__ = ["CompiledModel", "compile_model", "describe", "with_weights"]
