"""Decides which job starts a round, when, and with which devices."""

import logging
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from random import Random

from coordinator.fleet.peer import Peer
from coordinator.fleet.switchboard import Switchboard
from coordinator.rounds.job import Job
from coordinator.rounds.round import Round
from coordinator.store.outage import Outage
from coordinator.words import explain_obstacles, with_labels
from edge_agent.core.errors import EdgefedError
from edge_agent.core.masking.ring import Masker
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
"""Keeps a round that fails at once from spinning."""


class Scheduler:
    """Jobs take turns: the one that has waited longest has the first claim on each device that comes free."""

    def __init__(self, switchboard: Switchboard, epoch: int, entropy: Entropy, masker: Masker) -> None:
        self.jobs: list[Job] = []
        self._switchboard, self._epoch, self._masker = switchboard, epoch, masker
        self._random = Random(entropy(32))
        self.started = 0
        """How many rounds, and so the latest ticket."""
        self._claimed: set[str] = set()
        self._look_at = -math.inf

    @property
    def deadline(self) -> float:
        return min([self._look_at, *(round_.deadline for job in self.jobs for round_ in job.running)])

    def add(self, job: Job) -> None:
        self.jobs.insert(0, job)
        self.look_again()

    def remove(self, job: Job) -> None:
        for round_ in job.running:
            round_.abandon()
        self.jobs.remove(job)
        self.look_again()

    def look_again(self) -> None:
        self._look_at = -math.inf

    def round_of(self, peer: Peer) -> Round | None:
        rounds = (round_ for job in self.jobs for round_ in job.running)
        return next((round_ for round_ in rounds if round_.members.get(peer.id) is peer), None)

    def poll(self, now: float) -> None:
        for job in self.jobs:
            for round_ in list(job.running):
                if not job.done:
                    self._guarded(job, round_, partial(round_.poll, now))
                if job.done and not round_.over:
                    round_.abandon()
                if round_.over:
                    job.not_before = now if round_.members else now + RETRY_SECONDS
                    job.running.remove(round_)
                    self.look_again()
        if now >= self._look_at:
            self._look_at, self._claimed = math.inf, set()
            for job in list(self.jobs):
                while not job.done and job.next_cohort() and self._gather(job, now):
                    pass

    def _gather(self, job: Job, now: float) -> bool:
        """Returns whether a round has started."""
        cohort = job.cohort
        obstacles = {
            peer: job.obstacles(peer, now) for peer in self._switchboard.peers.values() if job.concerns(peer)
        }
        able = [peer for peer, found in obstacles.items() if not found]
        job.able = len(able)
        # A shortage is waited out once, not before every round.
        short = len(able) < cohort.devices_per_round
        job.short_since = None if not short else now if job.short_since is None else job.short_since
        gathered_at = job.short_since + cohort.gather_timeout if job.short_since is not None else now
        if len(able) < cohort.min_devices:
            job.short_since, gathered_at = now, math.inf
        if now < gathered_at:
            counts = Counter(obstacle for found in obstacles.values() for obstacle in found)
            wanted = cohort.min_devices if gathered_at == math.inf else cohort.devices_per_round
            have = f"{len(able)} of {wanted} eligible{explain_obstacles(counts)}"
            job.waiting_for = f"waiting for devices{with_labels(cohort.labels)}: {have}"
            self._look_at = min(self._look_at, gathered_at)
            return False
        free = [peer for peer in able if self._is_free(peer)]
        if now < job.not_before:
            self._look_at = min(self._look_at, job.not_before)
        elif len(free) < min(len(able), cohort.devices_per_round):
            job.waiting_for = (
                f"waiting for devices: {len(free)} free, {len(able) - len(free)} busy with other work"
            )
            self._claimed.update(peer.id for peer in free)
        else:
            self._start(job, free, now)
            return True
        return False

    def _start(self, job: Job, free: list[Peer], now: float) -> None:
        free.sort(key=lambda peer: peer.id)
        self._random.shuffle(free)
        free = job.rank(free)
        chosen, spare = free[: job.cohort.invitations], free[job.cohort.invitations :]
        self.started = ticket = self.started + 1
        job.tickets.update(dict.fromkeys(chosen, ticket))

        def recruit() -> Peer | None:
            while spare:
                peer = spare.pop()
                is_overtaken = job.tickets.get(peer, 0) > ticket
                if not (peer.gone or is_overtaken) and self._is_free(peer) and not job.obstacles(peer, now):
                    job.tickets[peer] = ticket
                    return peer
            return None

        round_ = Round(
            self._epoch,
            ticket,
            chosen,
            job.cohort,
            self._switchboard,
            masker=self._masker,
            pace=job.pace,
            sidelines=job.sidelines,
            recruit=recruit,
            on_decline=job.note_refusal,
        )
        job.running.append(round_)
        self._guarded(job, round_, partial(round_.start, job.play(round_), now))
        self.jobs.remove(job)
        self.jobs.append(job)

    def _guarded(self, job: Job, round_: Round, step: Callable[[], None]) -> None:
        """A lost file or a fault in one job mustn't stop the others."""
        try:
            step()
        except Outage:
            raise
        except Exception as error:
            log.error("A round failed: %s", error, exc_info=not isinstance(error, OSError | EdgefedError))
            round_.abandon()
            job.fail(error)

    def _is_free(self, peer: Peer) -> bool:
        return peer.id not in self._claimed and not self.round_of(peer)
