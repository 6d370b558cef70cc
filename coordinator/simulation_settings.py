"""The [simulation] table of a task file: what the simulated fleet is like."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edge_agent.core.settings import converter, require

Fault = Literal["flip_labels", "flip_update", "scale_update", "backdoor", "free_ride"]


class Span(NamedTuple):
    """A task file gives one number, or [low, high]."""

    low: float
    high: float

    def at(self, share: float) -> float:
        """Log-uniform, if `share` is uniform from 0 to 1."""
        return float(self.low * (self.high / self.low) ** share)


@dataclass(frozen=True, kw_only=True)
class SimulationSettings:
    speed: Span | None = None
    """Training steps a second. Left out, work takes no time."""
    bandwidth: Span | None = None
    """Megabits a second, each way. Left out, messages take no time."""
    hours_per_day: Span | None = None
    """A device is there for one stretch of each day. Left out, it always is."""
    time_zones: float = 24
    """The hours over which the starts of those stretches are spread."""
    dropout: float = 0
    """The chance that a device falls silent during a round that it has joined."""
    faulty: float = 0
    """The share of devices that have all the `faults`."""
    faults: tuple[Fault, ...] = ()
    scale: float = 10
    backdoor_label: int = 0

    def __post_init__(self) -> None:
        for key, least, most in (("speed", 1e-4, 1e9), ("bandwidth", 1e-3, 1e6), ("hours_per_day", 0.01, 24)):
            span = getattr(self, key)
            require(
                span is None or least <= span.low <= span.high <= most,
                f"`{key}` must be a number or [low, high], from {least:g} to {most:g}.",
            )
        require(0 <= self.time_zones <= 24, f"`time_zones` must be from 0 to 24, not {self.time_zones}.")
        require(0 <= self.dropout < 1, f"`dropout` must be at least 0 and below 1, not {self.dropout}.")
        require(0 <= self.faulty <= 1, f"`faulty` is a share from 0 to 1, such as 0.2, not {self.faulty}.")
        require(
            bool(self.faults) or not self.faulty,
            '`faulty` needs `faults`, such as ["flip_update", "scale_update"].',
        )
        require(
            "free_ride" not in self.faults or len(self.faults) == 1,
            'A free rider does no training, so "free_ride" goes with no other fault.',
        )
        require(0 < self.scale < math.inf, f"`scale` must be above 0, not {self.scale}.")
        require(self.backdoor_label >= 0, "`backdoor_label` is a class's number, from 0.")


def _span(value: object, _: type) -> Span:
    ends = value if isinstance(value, list | tuple) else [value, value]
    require(len(ends) == 2, f"must be a number or [low, high], not {value!r:.40}")
    return Span(*(converter.structure(end, float) for end in ends))


converter.register_structure_hook(Span, _span)
