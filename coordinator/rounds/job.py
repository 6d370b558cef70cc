"""Work that needs rounds, and what it knows about who can do it."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.privacy_settings import PrivacySettings
from coordinator.rounds.pace import Pace
from coordinator.rounds.round import Round, Script
from coordinator.rounds.sidelines import Sidelines
from coordinator.rounds.sums import Sums
from coordinator.task import CohortSettings
from edge_agent.core.errors import Reason
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.handshake import PROTOCOL_VERSION
from edge_agent.core.protocol.messages import Terms
from edge_agent.core.protocol.work import Work
from edge_agent.core.randomness import SEED_BYTES, Entropy

FIRST_REST, LONGEST_REST = 10.0, 600.0
"""A device that sits out isn't asked again for a while, and for longer each time."""


@dataclass(frozen=True)
class _Refusal:
    session: bytes
    reason: Reason
    rest: float
    until: float


class Job(ABC):
    needs_runtime = True

    def __init__(self, cohort: CohortSettings, signatory: Signatory, entropy: Entropy) -> None:
        self.cohort, self._signatory, self._entropy = cohort, signatory, entropy
        self.running: list[Round] = []
        self.done = False
        self.waiting_for = "waiting for devices"
        self.short_since: float | None = None
        """Since when too few devices have been there for a full cohort."""
        self.able: int | None = None
        """How many devices could take part when the scheduler last looked."""
        self.not_before = -math.inf
        self.pace, self.sidelines = Pace(), Sidelines()
        self.tickets = WeakKeyDictionary[Peer, int]()
        """Of the latest round that each was asked into. A device refuses an earlier one as a replay."""
        self._refusals: dict[str, _Refusal] = {}

    @abstractmethod
    def play(self, round_: Round) -> Script[None]:
        """One attempt at the next round."""

    def next_cohort(self) -> bool:
        """Whether the job wants another round now. If it does, `cohort` is that round's."""
        return not self.running

    def fail(self, error: Exception) -> None:
        """A round has raised. Unless this does otherwise, it is tried again."""
        self.waiting_for = f"failing: {error}"

    def concerns(self, peer: Peer) -> bool:
        return peer.labels.issuperset(self.cohort.labels)

    def rank(self, peers: list[Peer]) -> list[Peer]:
        """With the devices to choose first at the front. They come in random order."""
        return peers

    def obstacles(self, peer: Peer, now: float) -> tuple[str, ...]:
        """What keeps a device that this job concerns from taking part now."""
        if peer.silent:
            return ("silent",)
        refusal = self._refusals.get(peer.id)
        if refusal and refusal.session == peer.session.id and now < refusal.until:  # A restart may cure it.
            return (refusal.reason,)
        if self.sidelines.holds(peer.id, now, is_needed=self._is_short):
            return ("benched",)
        return peer.check_in.blockers or (
            () if peer.check_in.can_train or not self.needs_runtime else (Reason.NO_RUNTIME,)
        )

    @property
    def _is_short(self) -> bool:
        return not self.running and self.able is not None and self.able < self.cohort.min_devices

    @property
    def detail(self) -> str:
        return self.running[0].waiting_for if self.running else self.waiting_for

    @property
    def sat_out(self) -> dict[str, int]:
        return dict(Counter(str(refusal.reason) for refusal in self._refusals.values()))

    def note_refusal(self, round_: Round, peer: Peer, reason: Reason) -> None:
        earlier = self._refusals.get(peer.id)
        rest = (
            min(2 * earlier.rest, LONGEST_REST) if earlier and reason != Reason.NOT_ELIGIBLE else FIRST_REST
        )
        self._refusals[peer.id] = _Refusal(peer.session.id, reason, rest, round_.now + rest)

    def forget_refusals(self) -> None:
        self._refusals = {}

    def note_contributors(self, round_: Round) -> None:
        for device in round_.members:
            self._refusals.pop(device, None)
            self.sidelines.forgive(device, round_.now)

    def _sums(
        self,
        round_: Round,
        work: Work,
        parcels: list[Parcel],
        *,
        task: str,
        name: str,
        number: int,
        privacy: PrivacySettings,
        noise: Noise | None = None,
        before_upload: Callable[[Iterable[str]], None] = lambda _: None,
        publishes: bool = True,
    ) -> Sums:
        terms = Terms(
            protocol=PROTOCOL_VERSION,
            task=task,
            name=name,
            round=number,
            epoch=round_.epoch,
            ticket=round_.ticket,
            max_devices=round_.cohort.devices_per_round,
            masking=privacy.masking,
            assumed=privacy.assumed,
            work=work,
            noise=noise,
            key=self._entropy(SEED_BYTES) if publishes else b"",
        )
        round_.publisher.offer(terms, parcels, skips_crypto=self._signatory.skips_crypto)
        return Sums(round_, self._signatory.sign(terms), self._signatory, before_upload)
