"""What the jobs of stored tasks share: their row, and their devices' privacy spending."""

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.privacy_settings import PrivacySettings
from coordinator.rounds.job import Job
from coordinator.rounds.round import Round
from coordinator.rounds.spending import Spending
from coordinator.rounds.sums import Sums
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from coordinator.task import CohortSettings
from edge_agent.core.errors import Reason
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.work import Work
from edge_agent.core.randomness import Entropy


class TaskJob(Job):
    def __init__(
        self,
        row: TaskRow,
        store: Store,
        signatory: Signatory,
        entropy: Entropy,
        *,
        cohort: CohortSettings,
        privacy: PrivacySettings,
        noise: Noise | None,
    ) -> None:
        super().__init__(cohort, signatory, entropy)
        self.id, self.name, self.rounds = row.id, row.name, row.rounds
        self._store, self._tasks, self._privacy = store, store.tasks, privacy
        self._spending = Spending(row.id, noise, privacy.delta, store.tasks) if noise else None

    def review(self, now: float) -> None:
        """Called a few times a second, for what doesn't wait on a round."""

    def fail(self, error: Exception) -> None:
        self._pause(f"a round failed ({error}); `edgefed resume` tries again")

    def obstacles(self, peer: Peer, now: float) -> tuple[str, ...]:
        if self._spending and not self._spending.has_left(peer.id):
            return (Reason.NO_BUDGET,)
        return super().obstacles(peer, now)

    def preference(self, peer: Peer) -> int:
        """The least used go first, which keeps the worst device's epsilon down."""
        return self._spending.uploads(peer.id) if self._spending else 0

    def _task_sums(self, round_: Round, work: Work, number: int, parcels: list[Parcel]) -> Sums:
        return self._sums(
            round_,
            work,
            parcels,
            task=self.id,
            name=self.name,
            number=number,
            privacy=self._privacy,
            spending=self._spending,
        )

    def _pause(self, why: str) -> None:
        self._tasks.change(self.id, while_in=[State.RUNNING], state=State.PAUSED, detail=why)
        self.done = True
