"""The server side of edgefed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from coordinator.compiler import compile_model

__all__ = ["compile_model"]


def __getattr__(name: str) -> object:
    # Importing on first use keeps `edgefed --help` quick.
    if name != "compile_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from coordinator.compiler import compile_model

    return compile_model
