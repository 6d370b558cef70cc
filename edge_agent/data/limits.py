"""How much of a dataset may be held in memory."""

import psutil

from edge_agent.core.errors import Reason, SitOut

MAX_LOADED_BYTES = 1 << 30
_NEGLIGIBLE_BYTES = 32 << 20


def require_memory(source: str, size: int, *, held: int = 0) -> None:
    """Refuses `size` bytes, of which `held` are loaded already, well before the system would kill us."""
    if size <= _NEGLIGIBLE_BYTES:
        return
    allowed = min(MAX_LOADED_BYTES, (psutil.virtual_memory().available + held) // 2)
    if size > allowed:
        raise SitOut(
            Reason.NO_RESOURCES,
            f"{source} needs more than the {allowed >> 20} MiB of memory that a dataset may take here. "
            "Remove rows, or save it as NAME.x.npy and NAME.y.npy, which are read from disk as needed.",
        )
