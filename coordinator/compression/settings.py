"""The [compression] table."""

from dataclasses import dataclass
from typing import Literal

from edge_agent.core.compression.rotated import MAX_BITS, MIN_BITS
from edge_agent.core.settings import require

_KEYS = {
    "auto": ("bytes_per_round",),
    "none": (),
    "quantize": ("bits",),
    "subsample": ("fraction", "bits"),
    "low_rank": ("rank", "bits"),
    "top_k": ("fraction",),
    "qsgd": ("bits",),
}


@dataclass(frozen=True)
class CompressionSettings:
    name: Literal["auto", "none", "quantize", "subsample", "low_rank", "top_k", "qsgd"] = "auto"
    bits: int | None = None
    fraction: float | None = None
    rank: int | None = None
    bytes_per_round: int | None = None
    """The most that a device uploads in a round."""

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            users = " or ".join(f'"{name}"' for name, keys in _KEYS.items() if key in keys)
            require(
                key in ("name", *_KEYS[self.name]) or value is None, f"`{key}` goes with `name` = {users}."
            )
        needs_fraction = "fraction" in _KEYS[self.name]
        require(
            not needs_fraction or 0 < (self.fraction or 0) <= 1,
            f'"{self.name}" needs a `fraction` above 0 and up to 1, such as 0.05.',
        )
        require(
            self.bits is None or MIN_BITS <= self.bits <= MAX_BITS,
            f"`bits` must be from {MIN_BITS} to {MAX_BITS}.",
        )
        for key in ("rank", "bytes_per_round"):
            require(getattr(self, key) is None or getattr(self, key) >= 1, f"`{key}` must be at least 1.")

    @property
    def sums_under_masks(self) -> bool:
        return self.name not in ("top_k", "qsgd")
