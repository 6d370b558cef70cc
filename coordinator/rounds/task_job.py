"""What the jobs of stored tasks share: their row in the store."""

from coordinator.fleet.signatory import Signatory
from coordinator.privacy_settings import PrivacySettings
from coordinator.rounds.job import Job
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from coordinator.task import CohortSettings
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
    ) -> None:
        super().__init__(cohort, signatory, entropy)
        self.id, self.name, self.rounds = row.id, row.name, row.rounds
        self._store, self._tasks, self._privacy = store, store.tasks, privacy

    def review(self, now: float) -> None:
        """Called a few times a second, for what doesn't wait on a round."""

    def fail(self, error: Exception) -> None:
        self._pause(f"a round failed ({error}); `edgefed resume` tries again")

    def _pause(self, why: str) -> None:
        self._tasks.change(self.id, while_in=[State.RUNNING], state=State.PAUSED, detail=why)
        self.done = True
