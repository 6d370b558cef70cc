"""What sets each simulated device apart. All of it follows from the seed and the device's number."""

import math
from dataclasses import dataclass
from itertools import count
from random import Random

from coordinator.simulation_settings import SimulationSettings, Span
from edge_agent.core.randomness import digest

HOUR, DAY = 3600, 86_400


@dataclass(frozen=True)
class Routine:
    """The stretch of each day in which a device is there."""

    starts: float
    lasts: float

    def at(self, now: float) -> tuple[bool, float]:
        """Whether it is there, and until when that holds."""
        if self.lasts >= DAY:
            return True, math.inf
        today = (now - self.starts) // DAY
        changes = (
            (leaving, self.starts + day * DAY + leaving * self.lasts)
            for day in count(today)
            for leaving in (False, True)
        )
        return next(change for change in changes if change[1] > now)


@dataclass(frozen=True)
class Traits:
    steps_per_second: float
    bytes_per_second: float
    routine: Routine
    dropout: float

    @classmethod
    def of(cls, settings: SimulationSettings, seed: bytes, index: int) -> "Traits":
        random = Random(digest("traits", seed, index))

        def draw(span: Span | None) -> float:
            share = random.random()  # Drawn regardless, so that setting one trait changes no other.
            return span.at(share) if span else math.inf

        speed, megabits, hours = map(draw, (settings.speed, settings.bandwidth, settings.hours_per_day))
        routine = Routine(random.random() * settings.time_zones * HOUR, hours * HOUR)
        return cls(speed, megabits * 1e6 / 8, routine, settings.dropout)


def faulty_count(settings: SimulationSettings, devices: int) -> int:
    return round(settings.faulty * devices)


def is_faulty(settings: SimulationSettings, seed: bytes, index: int, devices: int) -> bool:
    """Exactly the share that was asked for, by a shuffle that needs no list of the devices."""
    if not settings.faulty:
        return False
    random = Random(digest("faulty", seed))
    while math.gcd(stride := random.randint(1, devices), devices) != 1:
        pass
    return (index * stride + random.randrange(devices)) % devices < faulty_count(settings, devices)
