"""How fast a device may send. What the coordinator asks for is on top of this, so no real use comes near."""

from edge_agent.core.errors import OverLimit

BURST, PER_SECOND = 4000, 200
"""Of frames and messages, counted together."""


class Allowance:
    def __init__(self, now: float) -> None:
        self._left: float = BURST
        self._spent_at = now

    def renew(self, extra: int) -> None:
        self._left = max(self._left, BURST + extra)

    def refund(self, count: int) -> None:
        self._left = max(self._left, min(self._left + count, BURST))

    def spend(self, count: int, now: float) -> None:
        earned = min(self._left + PER_SECOND * (now - self._spent_at), BURST)
        self._left, self._spent_at = max(self._left, earned) - count, now
        if self._left < 0:
            raise OverLimit(f"over {PER_SECOND} packets and messages a second")
