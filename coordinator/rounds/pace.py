"""How long a job's devices have been taking, and so how long a straggler is worth waiting for."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping

from coordinator.fleet.peer import Peer

RECENT_PHASES = 16
MARGIN = 4
_UNTIMED = -100


class Pace:
    def __init__(self) -> None:
        self._slowest: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_PHASES))
        self._known_slow: set[str] = set()

    def note_phase(self, what: str, slowest: float) -> None:
        self._slowest[what].append(slowest)

    def note_straggler(self, device: str) -> None:
        """It gets the task's whole timeout from now on, so that its data isn't left out for good."""
        self._known_slow.add(device)

    def patience(self, what: str, device: str, *, at_least: float) -> float:
        if device in self._known_slow:
            return math.inf
        return MARGIN * max(at_least, max(self._slowest[what], default=math.inf))


class Heats:
    """A masked group waits for its slowest, so one device is drawn and its like are put with it."""

    def __init__(self) -> None:
        self._paces: dict[str, float] = {}

    def note(self, seconds: Mapping[str, float]) -> None:
        self._paces |= {device: math.log1p(took) for device, took in seconds.items()}

    def like_the_first(self, peers: list[Peer]) -> list[Peer]:
        pace = self._paces.get(peers[0].id, _UNTIMED)
        return sorted(peers, key=lambda peer: abs(self._paces.get(peer.id, _UNTIMED) - pace))
