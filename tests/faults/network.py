"""A fake clock, and links that lose, repeat, delay and reorder packets."""

import heapq
import math
from dataclasses import dataclass
from itertools import count


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events, self._order = [], count()

    def at(self, when, action, *arguments):
        heapq.heappush(self._events, (max(when, self.now), next(self._order), action, arguments))

    def after(self, seconds, action, *arguments):
        self.at(self.now + seconds, action, *arguments)

    def advance(self):
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)


@dataclass(frozen=True)
class Weather:
    loss: float = 0
    repeats: float = 0
    jitter: float = 0
    """The mean of a delay that is drawn for each packet, so that they overtake each other."""
    bytes_per_second: float = math.inf
    latency: float = 0.01

    @classmethod
    def drawn(cls, random):
        """Each kind of trouble is absent from many seeds, since one can hide what another would show."""
        return cls(
            loss=random.choice([0, 0, 0.05, 0.3]),
            repeats=random.choice([0, 0, 0.2]),
            jitter=random.choice([0, 0, 0.1, 2]),
            bytes_per_second=random.choice([math.inf, math.inf, math.inf, 1000]),
        )


class Link:
    """One way, between a device and the coordinator."""

    def __init__(self, clock, random):
        self.weather, self.down_until = Weather(), -math.inf
        self._clock, self._random = clock, random
        self._free_at = 0.0

    def carry(self, packet, deliver):
        weather, random = self.weather, self._random
        if self._is_down() or random.random() < weather.loss:
            return
        self._free_at = max(self._free_at, self._clock.now) + len(packet) / weather.bytes_per_second
        delays = [random.expovariate(1) * weather.jitter]
        if random.random() < weather.repeats:
            delays.append(random.choice([0, 1, 30]) * random.random())
        for delay in delays:
            self._clock.at(self._free_at + weather.latency + delay, self._arrive, packet, deliver)

    def cut(self, seconds):
        self.down_until = max(self.down_until, self._clock.now + seconds)

    def _arrive(self, packet, deliver):
        if not self._is_down():
            deliver(packet)

    def _is_down(self):
        return self._clock.now < self.down_until
