"""The owner's thresholds: the [eligibility] table of settings.toml."""

import re
from dataclasses import dataclass
from typing import Literal

from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require

_CLOCK = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_WINDOW = re.compile(rf"\s*{_CLOCK}\s*-\s*{_CLOCK}\s*")

_RANGES = {
    "min_battery_percent": (0, 99),
    "max_cpu_percent": (1, 100),
    "charger_minutes": (0, 1440),
    "max_cpu_celsius": (30, 110),
    "max_battery_celsius": (20, 60),
    "cooling_celsius": (0, 20),
    "min_free_memory_mib": (0, 2**30),
    "min_free_disk_mib": (0, 2**30),
    "poll_seconds": (0.01, 3600),
}


@dataclass(frozen=True, kw_only=True)
class EligibilitySettings:
    require_charging: bool = True
    min_battery_percent: float = 50

    max_cpu_percent: float = 40
    idle_proxy: Literal["charger", "screen", "none"] = "charger"
    charger_minutes: float = 0
    idle_command: tuple[str, ...] = ()
    hours: tuple[str, ...] = ()

    networks: tuple[str, ...] = ()
    allow_metered: bool = False
    allow_unknown_link: bool = False

    max_cpu_celsius: float = 75
    max_battery_celsius: float = 40
    cooling_celsius: float = 3

    min_free_memory_mib: int = 64
    min_free_disk_mib: int = 200

    poll_seconds: float | None = None

    def __post_init__(self) -> None:
        for key, (low, high) in _RANGES.items():
            value = getattr(self, key)
            require(
                value is None or low <= value <= high, f"`{key}` must be from {low} to {high}, not {value}."
            )
        require(all(self.networks), "`networks` has an empty name. Remove it.")
        for window in self.hours:
            minutes_of(window)


def minutes_of(window: str) -> tuple[int, int]:
    """The start and end of a window such as "22:00-06:00", in minutes after midnight."""
    match = _WINDOW.fullmatch(window)
    if match is None:
        raise EdgefedError(f'`hours` can\'t hold {window!r:.40}. Write each window like "22:00-06:00".')
    start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
    start, end = start_hour % 24 * 60 + start_minute, end_hour * 60 + end_minute
    require(start != end, f"`hours` has the empty window {window!r}. Leave `hours` out to allow any time.")
    return start, end
