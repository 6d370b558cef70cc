"""Who is at fault when a share is bad. One device's word against another's settles nothing, but many do."""

from collections import Counter, defaultdict
from collections.abc import Sequence

Dispute = tuple[str, str]
"""The dealer of a share, and its holder. One that can only be the dealer's fault names it twice."""


class Umpire:
    """It remembers disputes from sum to sum, so a device that picks on one other at a time is found out."""

    def __init__(self) -> None:
        self._opponents: defaultdict[str, set[str]] = defaultdict(set)
        self._sent_off: Counter[str] = Counter()

    def is_guilty(self, device: str) -> bool:
        return device in self._opponents[device] or len(self._opponents[device]) > 1

    def send_off(self, disputes: Sequence[Dispute]) -> list[str]:
        """One side of each. Where neither is known to be guilty they take turns, the dealer first."""
        for dealer, holder in disputes:
            self._opponents[dealer].add(holder)
            self._opponents[holder].add(dealer)
        named: set[str] = set()
        for dispute in sorted(disputes):
            if named.isdisjoint(dispute):
                named.add(max(dispute, key=self._suspicion))
        self._sent_off.update(named)
        return sorted(named)

    def _suspicion(self, device: str) -> tuple[bool, int, int]:
        return self.is_guilty(device), len(self._opponents[device]), -self._sent_off[device]
