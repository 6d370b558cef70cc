"""One attempt at a round.

What a round does is written as a script: a generator that yields one `Ask` for each phase, and goes on when
that phase has closed. This file runs the script against the devices and the clock.
"""

import math
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar

from coordinator.fleet.peer import Peer
from coordinator.fleet.switchboard import Switchboard
from coordinator.rounds.pace import Pace
from coordinator.rounds.publisher import Publisher
from coordinator.rounds.sidelines import Sidelines
from coordinator.rounds.vigil import Vigil
from coordinator.task import CohortSettings
from edge_agent.core.errors import BadMessage, Reason
from edge_agent.core.masking.ring import Masker
from edge_agent.core.protocol.messages import Decline, Dismiss, Reply, Request, RoundRequest

Result = TypeVar("Result")

WATCH_SECONDS = 1.0
OVERTIME = 16
"""A transfer that the phase can't do without may take this many timeouts, as long as it moves."""
FEWEST_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Ask:
    """A phase. It closes when all or `enough` have answered, or at its deadline; the rest are dismissed."""

    what: str
    request: Callable[[Peer], Request]
    reply: type | UnionType
    take: Callable[[Peer, Any], None]
    quorum: int
    timeout: float
    enough: float = math.inf
    replace_leavers: bool = False
    bytes_each: int = 0
    """The memory that an exchange takes. Only as many devices are asked at once as the budget holds."""


Script = Generator[Ask, None, Result]


class TooFew(Exception):
    """Raised inside a script when a phase closes below its quorum."""


class Round:
    def __init__(
        self,
        epoch: int,
        ticket: int,
        peers: Iterable[Peer],
        cohort: CohortSettings,
        switchboard: Switchboard,
        *,
        masker: Masker,
        pace: Pace,
        sidelines: Sidelines,
        recruit: Callable[[], Peer | None],
        on_decline: Callable[["Round", Peer, Reason], None],
    ) -> None:
        self.epoch, self.ticket, self.cohort, self.masker = epoch, ticket, cohort, masker
        self.members: dict[str, Peer] = {}
        self.publisher = Publisher(switchboard)
        self.over = False
        self.phases: list[dict[str, Any]] = []
        self.sidelines, self._pace = sidelines, pace
        self._vigil = Vigil(switchboard, cohort.reply_timeout)
        self._watch_at = -math.inf
        self._switchboard, self._recruit, self._on_decline = switchboard, recruit, on_decline
        self.answered_after: dict[str, float] = {}
        """How many seconds each device took over the last thing that it answered."""
        self._asked_at: dict[str, float] = {}
        self._pending: dict[str, Peer] = {}
        self._unasked: dict[str, Peer] = {}
        self._answers, self._slowest = 0, 0.0
        self._bytes_up = self._bytes_down = 0
        for peer in peers:
            self._add(peer)

    @property
    def deadline(self) -> float:
        return min(self._watch_at, self.publisher.deadline)

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes that devices have sent and received while they were members."""
        sessions = [peer.session for peer in self.members.values()]
        return (
            self._bytes_up + sum(session.bytes_received for session in sessions),
            self._bytes_down + sum(session.bytes_sent for session in sessions),
        )

    @property
    def waiting_for(self) -> str:
        wanted = min(self._ask.enough, self._answers + len(self._pending) + len(self._unasked))
        return f"waiting for {self._ask.what}: {self._answers} of {wanted} (needs {self._ask.quorum})"

    def start(self, script: Script[None], now: float) -> None:
        self._script, self.now = script, now
        self._open(next(script), now)

    def receive(self, peer: Peer, reply: Reply, now: float) -> None:
        self.now = now
        if isinstance(reply, Decline):
            self._on_decline(self, peer, reply.reason)
            self._lose(peer, dismiss=False)
        elif peer.id in self._pending and isinstance(reply, self._ask.reply):
            try:
                self._ask.take(peer, reply)
            except BadMessage as fault:
                self._on_decline(self, peer, Reason.DEVICE_ERROR)
                self.sidelines.caution(peer.id, f"sent {fault}", now)
                self._lose(peer)
            else:
                del self._pending[peer.id]
                self._answers += 1
                self.answered_after[peer.id] = seconds = now - self._asked_at[peer.id]
                self._slowest = max(self._slowest, seconds)

    def poll(self, now: float) -> None:
        self.now = now
        for peer in [peer for peer in self.members.values() if peer.gone]:
            self._lose(peer)
        if now >= self._watch_at:
            self._watch(now)
        self._ask_more(now)
        self.publisher.poll(self._pending.keys(), now)
        while not self.over and (not self._pending or self._answers >= self._ask.enough):
            self._close(now)

    def dismiss(self, devices: Iterable[str]) -> None:
        for device in sorted(self.members.keys() & devices):
            self._remove(self.members[device])

    def abandon(self) -> None:
        self.dismiss(self.members)
        self.over = True

    def _open(self, ask: Ask, now: float) -> None:
        self._ask, self._answers, self._slowest = ask, 0, 0.0
        self._opened, self._asked = time.perf_counter(), 0
        self._watch_at = now + min(WATCH_SECONDS, ask.timeout)
        self._unasked, self._last_asked = dict(self.members), now
        self._ask_more(now)

    def _ask_more(self, now: float) -> None:
        """Each device has the phase's whole timeout from when it is asked."""
        at_once = max(FEWEST_AT_ONCE, self._switchboard.transfer_bytes // (self._ask.bytes_each or 1))
        while self._unasked and len(self._pending) < at_once:
            self._request(self._unasked.pop(next(iter(self._unasked))))
            self._last_asked = now

    def _request(self, peer: Peer) -> None:
        self._pending[peer.id] = peer
        self._asked += 1
        self._asked_at[peer.id] = self.now
        peer.session.expect(self._ask.bytes_each)
        self._switchboard.send(peer, RoundRequest(self.ticket, self._ask.request(peer)))

    def _close(self, now: float) -> None:
        for peer in list(self._pending.values()):
            self._mark_if_silent(peer, now)
            self._remove(peer)
        if self._answers >= self._ask.quorum:
            self._pace.note_phase(self._ask.what, self._slowest)
        while len(self.members) > self._ask.enough:  # Of those that came together, the first invited stay.
            self._remove(next(reversed(self.members.values())))
        answered, seconds = self._answers, time.perf_counter() - self._opened
        self.phases.append(
            {"what": self._ask.what, "asked": self._asked, "answered": answered, "seconds": seconds}
        )
        try:
            if self._answers >= self._ask.quorum:
                self._open(next(self._script), now)
            else:
                shortfall = f"only {self._answers} of the {self._ask.quorum} {self._ask.what} needed came"
                self._open(self._script.throw(TooFew(shortfall)), now)
        except StopIteration:
            self.over = True

    def _watch(self, now: float) -> None:
        self._watch_at = now + min(WATCH_SECONDS, self.cohort.reply_timeout / 6, self._ask.timeout / 2)
        if self._vigil.suspects_outage(self.members.values(), now, since=self._last_asked):
            return
        for peer in list(self._pending.values()):
            if self._vigil.is_lost(peer, now, asked_at=self._asked_at[peer.id]):
                peer.silent_since = now
                self._lose(peer)
        moving = {device for device, peer in self._pending.items() if self._vigil.is_moving(peer, now)}
        needed = self._answers < self._ask.quorum <= self._answers + len(moving) + len(self._unasked)
        for peer in list(self._pending.values()):
            self._hurry(peer, now, is_moving=peer.id in moving, is_needed=needed)

    def _hurry(self, peer: Peer, now: float, *, is_moving: bool, is_needed: bool) -> None:
        """Dismisses the device if it is past the task's timeout, or far behind the fleet's pace."""
        ask, asked_at = self._ask, self._asked_at[peer.id]
        waited = now - min(asked_at, self._last_asked)  # A recruit gets the time that is left.
        if now < self._vigil.excused_until:
            return
        if waited >= ask.timeout * (OVERTIME if is_moving and is_needed else 1):
            could_have = self._answers and asked_at <= self._last_asked and not is_moving
            if not self._mark_if_silent(peer, now) and could_have:
                self.sidelines.bench(peer.id, f"held up the {ask.what}", now, seconds_lost=waited)
            self._remove(peer)
        elif self._answers >= ask.quorum and not is_moving:
            usual = max(self._slowest, self.cohort.reply_timeout)
            if now - asked_at >= self._pace.patience(ask.what, peer.id, at_least=usual):
                self._pace.note_straggler(peer.id)
                self._remove(peer)

    def _mark_if_silent(self, peer: Peer, now: float) -> bool:
        if now - peer.session.stream.last_heard > self.cohort.reply_timeout / 2:
            peer.silent_since = now
        return peer.silent

    def _lose(self, peer: Peer, *, dismiss: bool = True) -> None:
        self._remove(peer, dismiss=dismiss)
        if self._ask.replace_leavers and (recruit := self._recruit()):
            self._add(recruit)
            self._request(recruit)

    def _add(self, peer: Peer) -> None:
        self.members[peer.id] = peer
        self._bytes_up -= peer.session.bytes_received
        self._bytes_down -= peer.session.bytes_sent

    def _remove(self, peer: Peer, *, dismiss: bool = True) -> None:
        del self.members[peer.id]
        self._pending.pop(peer.id, None)
        self._unasked.pop(peer.id, None)
        if dismiss:
            self._switchboard.send(peer, RoundRequest(self.ticket, Dismiss()))
        self._bytes_up += peer.session.bytes_received
        self._bytes_down += peer.session.bytes_sent
