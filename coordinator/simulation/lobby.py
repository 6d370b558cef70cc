"""Samples a large population. Only a few cohorts' worth of devices exist at any time."""

from collections.abc import Callable, Iterable
from itertools import count
from random import Random

from coordinator.simulation.blueprints import Cast
from coordinator.simulation.crowds import ParallelCrowd
from coordinator.simulation.simulated_coordinator import SimulatedCoordinator
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.randomness import digest

GRACE_SECONDS = 10
"""Time for a newcomer to check in."""
MAX_MISSES = 2000
"""After so many draws in a row of devices that are away, the lobby stays short for a while."""


class Lobby:
    """Random devices wait here for the coordinator to choose them. Each leaves after one round."""

    def __init__(
        self,
        cast: Cast,
        seats: int,
        crowd: ParallelCrowd,
        coordinator: SimulatedCoordinator,
        enrol: Callable[[Iterable[SigningKey]], None],
    ) -> None:
        self._cast, self._seats, self._enrol = cast, seats, enrol
        self._crowd, self._coordinator = crowd, coordinator
        self._random, self._visits = Random(digest("lobby", cast.seed)), count()
        self._waiting: dict[str, float] = {}
        self._working: list[str] = []
        self._leaving: list[str] = []
        self._draw_at = 0.0

    def tend(self, now: float) -> None:
        for address in [address for address in self._leaving if address not in self._crowd]:
            self._leaving.remove(address)
            self._coordinator.forget(address)  # One that dropped out has said no goodbye.
        for address in [address for address in self._working if not self._coordinator.is_busy(address)]:
            self._working.remove(address)
            self._dismiss(address)
        for address, arrived in list(self._waiting.items()):
            if self._coordinator.is_busy(address):
                self._unseat(address)
                self._working.append(address)
            elif now > arrived + GRACE_SECONDS and self._coordinator.is_no_help(address, now):
                self._unseat(address)
                self._dismiss(address)
        if len(self._waiting) < self._seats and now >= self._draw_at:
            self._fill(now)

    def _unseat(self, address: str) -> None:
        self._coordinator.retire(address)
        del self._waiting[address]

    def _dismiss(self, address: str) -> None:
        self._crowd.dismiss(address)
        self._leaving.append(address)

    def _fill(self, now: float) -> None:
        newcomers, misses = [], 0
        while len(self._waiting) < self._seats and misses < MAX_MISSES:
            index, misses = self._random.randrange(self._cast.population.devices), misses + 1
            present, _ = self._cast.traits(index).routine.at(now)
            if present and (identity := self._cast.identity(index)).id not in self._crowd:
                self._crowd.admit(index, identity.id, visit=next(self._visits))
                self._waiting[identity.id], misses = now, 0
                newcomers.append(identity)
        self._draw_at = now + 30 * GRACE_SECONDS if misses else now
        self._enrol(newcomers)
