"""When a stage of a query asks the devices at hand, and when it has all that it can get.

Each round adds noise of its own, so few large rounds are better than many small ones. But a device that is
kept waiting may leave.
"""

import math
from dataclasses import dataclass

from coordinator.query_task import QuerySettings

PATIENCE_SECONDS = 30
"""How long a query for whoever is there waits for enough of them."""
ROUNDS_IN_A_DEADLINE = 8
LONGEST_GAP = 3600
"""With no deadline, the gap between rounds doubles up to this."""


@dataclass(frozen=True)
class Turnout:
    counted: int
    left: int
    """Enrolled, and neither counted nor sitting out."""
    at_hand: int | None
    """Those of them that could answer now, if that is known."""


class Pacing:
    def __init__(
        self, query: QuerySettings, *, fewest: int, began: float, ends: float | None, settled: float
    ) -> None:
        """Until `settled`, devices may still be finding their way back to the coordinator."""
        self._query, self._fewest, self._began, self._settled = query, fewest, began, settled
        self._waits_for_absent = bool(query.devices or query.deadline)
        self._ends = ends or (math.inf if query.devices else began + PATIENCE_SECONDS)
        self._next_round = self._last_round = -math.inf
        self._peak, self._peak_at = 0, began

    def wanted(self, turnout: Turnout) -> int:
        """As soon as so many are at hand, there is no reason to wait."""
        missing = self._query.devices - turnout.counted if self._query.devices else turnout.left
        return max(min(missing, turnout.left), self._fewest)

    def is_over(self, turnout: Turnout, now: float) -> bool:
        if turnout.left < self._fewest or turnout.counted >= (self._query.devices or math.inf):
            return True
        if now < self._settled:
            return False
        if turnout.at_hand is None or turnout.at_hand >= self._fewest:
            return self._last_round >= max(self._ends, self._settled)
        return now >= self._ends or (turnout.counted > 0 and not self._waits_for_absent)

    def takes_fewer(self, turnout: Turnout, now: float) -> bool:
        """Whether a round should start with those at hand, though more are wanted."""
        at_hand = turnout.at_hand or 0
        if at_hand > self._peak:
            self._peak, self._peak_at = at_hand, now
        if at_hand < self._fewest or now < self._settled:
            return False
        if now >= self._ends:
            return True
        # The rest would be too few for a round of their own, so they are waited for while no one leaves.
        if self._waits_for_absent and turnout.left - at_hand < self._fewest:
            return at_hand < self._peak
        return now >= max(self._next_round, self._peak_at + self._query.gather_timeout)

    def note_round(self, now: float) -> None:
        self._last_round, self._peak = now, 0

    def note_sum(self, now: float) -> None:
        if self._query.deadline:
            self._next_round = now + (self._ends - self._began) / ROUNDS_IN_A_DEADLINE
        elif self._query.devices:
            self._next_round = now + min(now - self._began, LONGEST_GAP)
