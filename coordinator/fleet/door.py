"""Limits the work that packets outside a session can cause, and keeps out devices that broke a limit."""

import logging
import math
from collections import Counter

from edge_agent.core.errors import OverLimit

log = logging.getLogger(__name__)

WINDOW_SECONDS = 10
ANSWERS_PER_DEVICE, ANSWERS_PER_INVITATION = 64, 5000
"""Of each kind, in a window."""
MAX_SENDERS = 200_000
SHUT_OUT_SECONDS = 600


class Door:
    def __init__(self) -> None:
        self._asked: Counter[tuple[str, bool, str]] = Counter()
        self._window_ends = -math.inf
        self._shut_out: dict[str, tuple[float, str]] = {}

    def answers(self, address: str, kind: str, now: float) -> bool:
        """Such a packet may be forged, so too many are only ignored."""
        if now >= self._window_ends or len(self._asked) >= MAX_SENDERS:
            self._asked, self._window_ends = Counter(), now + WINDOW_SECONDS
        sender, _, applicant = address.partition("/")
        self._asked[key := (sender, bool(applicant), kind)] += 1
        return self._asked[key] <= (ANSWERS_PER_INVITATION if applicant else ANSWERS_PER_DEVICE)

    def shut_out(self, device: str, excess: OverLimit, now: float) -> str:
        """Returns what to tell the device."""
        log.warning(
            "Device %s is benched for %d minutes: it sent %s.", device, SHUT_OUT_SECONDS // 60, excess
        )
        reason = f"This device sent {excess}, and is turned away for {SHUT_OUT_SECONDS // 60} minutes."
        self._shut_out[device] = (now + SHUT_OUT_SECONDS, reason)
        return reason

    def reason_to_refuse(self, device: str, now: float) -> str | None:
        until, reason = self._shut_out.get(device, (-math.inf, None))
        if now < until:
            return reason
        self._shut_out.pop(device, None)
        return None
