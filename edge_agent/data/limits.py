"""How much of a dataset may be held in memory."""

import math
from contextvars import ContextVar

import psutil

from edge_agent.core.errors import Reason, SitOut

MAX_LOADED_BYTES = 1 << 30
DATASET_ALLOWANCE = ContextVar("allowance", default=math.inf)
"""The bytes that the owner's policy leaves for the work at hand."""
_NEGLIGIBLE_BYTES = 32 << 20


def require_memory(source: str, size: int, *, held: int = 0) -> None:
    """Refuses `size` bytes, of which `held` are loaded already, well before the system would kill us."""
    if size > DATASET_ALLOWANCE.get():
        raise SitOut(
            Reason.POLICY, f"{source} needs more memory than `max_memory_mb` under [policy] leaves for it."
        )
    if size <= _NEGLIGIBLE_BYTES:
        return
    allowed = min(MAX_LOADED_BYTES, (psutil.virtual_memory().available + held) // 2)
    if size > allowed:
        raise SitOut(
            Reason.NO_RESOURCES,
            f"{source} needs more than the {allowed >> 20} MiB of memory that a dataset may take here. "
            "Remove rows, or save it as NAME.x.npy and NAME.y.npy, which are read from disk as needed.",
        )
