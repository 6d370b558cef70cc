"""Has devices score the candidate and the current model on their own data.

Each device scores a release once: two sums over overlapping devices would single out those in between. So
each stage adds the devices that haven't scored yet, and the verdict rests on all scores so far.
"""

from collections.abc import Sequence
from dataclasses import replace

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.privacy_settings import PrivacySettings
from coordinator.release import Gate
from coordinator.releases.catalogue import Version
from coordinator.rounds.job import Job
from coordinator.rounds.round import Round, Script, TooFew
from coordinator.rounds.sums import examples_in
from coordinator.store.releases import Releases
from coordinator.store.tables import GateRow
from coordinator.task import CohortSettings
from edge_agent.core.errors import BadSum, Reason
from edge_agent.core.losses import ComparisonSums
from edge_agent.core.masking.graph import MIN_COHORT
from edge_agent.core.protocol.work import Comparison
from edge_agent.core.randomness import Entropy

LARGEST_COHORT = 50
_PASSING_REASONS = (Reason.NOT_ELIGIBLE, Reason.COHORT_TOO_SMALL)


class ComparisonJob(Job):
    def __init__(
        self,
        current: Version,
        candidate: Version,
        gate: Gate,
        releases: Releases,
        signatory: Signatory,
        entropy: Entropy,
    ) -> None:
        super().__init__(CohortSettings(over_selection=1), signatory, entropy)
        self._current, self._candidate, self._gate, self._releases = current, candidate, gate, releases
        self._stage = candidate.row.stage
        self._scored = releases.assigned(candidate.row.id, "scored")
        self._unable: set[str] = set()
        self.done = any(row.stage == self._stage for row in releases.gates(candidate.row.id))

    def settle(self, targets: Sequence[Peer]) -> bool:
        """Sizes the cohort. Returns True once this stage has all the scores that it can get."""
        if self.running:
            return False
        fresh = [peer for peer in targets if self.concerns(peer) and peer.id not in self._unable]
        own = sum(map(self._candidate.is_on, fresh))
        fewest = _smallest_cohort([peer.check_in.min_cohort for peer in fresh])
        size = max(min(own, LARGEST_COHORT), fewest)
        self.cohort = replace(self.cohort, devices_per_round=size, min_devices=fewest)
        return self.done or (bool(self._scored) and (not own or len(fresh) < fewest))

    def hopeless(self, fleet: int) -> bool:
        """Whether so many have been unable to score that no cohort is left, with no scores to go by."""
        return not self._scored and bool(self._unable) and fleet - len(self._unable) < MIN_COHORT

    def concerns(self, peer: Peer) -> bool:
        return self._candidate.targets(peer) and peer.id not in self._scored

    def rank(self, peers: list[Peer]) -> list[Peer]:
        """A small stage borrows from later ones."""
        return sorted(peers, key=lambda peer: not self._candidate.is_on(peer))

    def note_refusal(self, round_: Round, peer: Peer, reason: Reason) -> None:
        super().note_refusal(round_, peer, reason)
        if reason not in _PASSING_REASONS:
            self._unable.add(peer.id)

    def play(self, round_: Round) -> Script[None]:
        row, gate = self._candidate.row, self._gate
        work = Comparison(
            gate.data, self._current.edition, self._candidate.edition, gate.loss, gate.ignored_label
        )
        sums = self._sums(
            round_,
            work,
            [self._current.parcel, self._candidate.parcel],
            task=row.id,
            name=row.name,
            number=row.version,
            privacy=PrivacySettings(),
        )
        try:
            yield from sums.work("scores")
            total, scores = yield from sums.scores(len(ComparisonSums._fields))
            result = GateRow(
                release=row.id,
                stage=self._stage,
                devices=total.devices,
                examples=examples_in(total),
                sums=scores,
            )
        except (TooFew, BadSum):
            round_.abandon()
            return
        self._releases.add_gate(result, sums.contributors)
        self.done = True


def _smallest_cohort(minimums: Sequence[int]) -> int:
    """The least size that enough of these devices' policies accept."""
    sizes = range(MIN_COHORT, LARGEST_COHORT + 1)
    return next((size for size in sizes if sum(minimum <= size for minimum in minimums) >= size), MIN_COHORT)
