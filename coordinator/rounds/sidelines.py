"""The devices that a job does without for a while, because they held it up."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from edge_agent.core.masking.disputes import Dispute, Umpire

log = logging.getLogger(__name__)

FIRST_TERM, LONGEST_TERM = 60, 86_400
TERM_PER_SECOND_LOST = 4
FIRST_RECALL, LONGEST_RECALL = 5, 1800
"""The part of a term that is served even if the job can't go on without the device."""


@dataclass
class _Record:
    strikes: int = 0
    recall_at: float = 0
    until: float = 0


class Sidelines:
    """It goes by identity, so a new session clears nothing. Terms double with each strike."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._umpire = Umpire()

    def bench(
        self, device: str, fault: str, now: float, *, seconds_lost: float = 0, in_full: bool = False
    ) -> None:
        """A fault that wastes the others' answers or budgets is served `in_full`, with no early recall."""
        record = self._records.setdefault(device, _Record())
        factor, record.strikes = 2 ** min(record.strikes, 20), record.strikes + 1
        term = min(factor * max(FIRST_TERM, TERM_PER_SECOND_LOST * seconds_lost), LONGEST_TERM)
        record.recall_at = now + (term if in_full else min(factor * FIRST_RECALL, LONGEST_RECALL))
        record.until = max(record.until, now + term)
        log.warning("Device %s is benched for %.0f s: it %s.", device, record.until - now, fault)

    def caution(self, device: str, fault: str, now: float, *, in_full: bool = False) -> None:
        """For what can happen to any device once."""
        if device in self._records:
            self.bench(device, fault, now, in_full=in_full)
        else:
            self._records[device] = _Record(strikes=1)

    def settle(self, disputes: Sequence[Dispute], now: float) -> list[str]:
        """Benches one side of each, and returns those."""
        for device in (named := self._umpire.send_off(disputes)):
            is_guilty = self._umpire.is_guilty(device)
            self.bench(
                device, f"{'is' if is_guilty else 'may be'} at fault for bad shares", now, in_full=is_guilty
            )
        return named

    def forgive(self, device: str, now: float) -> None:
        """A round that it helps to complete takes one strike off."""
        if (record := self._records.get(device)) and now >= record.until:
            record.strikes -= 1
            if not record.strikes:
                del self._records[device]

    def holds(self, device: str, now: float, *, is_needed: bool) -> bool:
        if not (record := self._records.get(device)) or not record.until:
            return False
        if now >= (record.recall_at if is_needed else record.until):
            record.until = 0
        return bool(record.until)
