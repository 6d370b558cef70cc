"""One simulation under way: who is there, its progress, and when to give up."""

import time
from collections.abc import Iterable

from coordinator.home import Home
from coordinator.progress import POLL_SECONDS, Progress
from coordinator.simulation.blueprints import Cast
from coordinator.simulation.crowds import ParallelCrowd
from coordinator.simulation.lobby import Lobby
from coordinator.simulation.local_fleet import require_enough_left
from coordinator.simulation.population import Population
from coordinator.simulation.simulated_coordinator import SimulatedCoordinator
from coordinator.simulation.traits import DAY
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from coordinator.submission import Submission, TrainingSubmission
from coordinator.task import Task
from coordinator.words import explain_obstacles
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import require
from edge_agent.transport.memory import MemoryNetwork

LOBBY_COHORTS = 2
SAMPLED_FROM_COHORTS = 20
"""A population that is no larger is simply all there."""
MAX_FRUITLESS_ATTEMPTS, MAX_FRUITLESS_DAYS = 200, 30


class Rehearsal:
    def __init__(
        self,
        submission: Submission,
        cast: Cast,
        crowd: ParallelCrowd,
        home: Home,
        store: Store,
        entropy: Entropy,
    ) -> None:
        self._task, self._cast, self._store, self._key = submission.task, cast, store, home.coordinator_key()
        self._coordinator = SimulatedCoordinator(home, store, entropy, skip_crypto=cast.skips_crypto)
        self._network = MemoryNetwork(self._coordinator, crowd)
        self._lobby: Lobby | None = None
        self._last_progress = (0, 0, 0.0)
        devices, cohort = cast.population.devices, self._task.cohort.invitations
        if isinstance(cast.population, Population) and devices > SAMPLED_FROM_COHORTS * cohort:
            self._lobby = Lobby(cast, LOBBY_COHORTS * cohort, crowd, self._coordinator, self._enrol_newcomers)
        else:
            identities = list(map(cast.identity, range(devices)))
            cast.enrol(identities, store, self._key)
            for index, identity in enumerate(identities):
                crowd.admit(index, identity.id)
        self.task_id = (
            submission.store(store, fleet_size=devices)
            if isinstance(submission, TrainingSubmission)
            else submission.store(store)
        )

    def run(self, *, quiet: bool) -> None:
        with Progress(self._store, self.task_id, quiet=quiet) as progress:
            while (row := progress.update()).state == State.RUNNING:
                require_enough_left(row, self._task, self._cast.population.devices)
                self._require_progress(row)
                self._run_until(time.monotonic() + POLL_SECONDS)

    def _run_until(self, pause_at: float) -> None:
        while True:
            if self._lobby:
                self._lobby.tend(self._network.now)
            self._network.step()
            if time.monotonic() >= pause_at or not self._coordinator.has_work:
                return

    def _enrol_newcomers(self, identities: Iterable[SigningKey]) -> None:
        self._cast.enrol(
            (each for each in identities if not self._store.devices.standing(each.id)), self._store, self._key
        )

    def _require_progress(self, row: TaskRow) -> None:
        """Devices that are too slow, or never there together, would keep a real fleet trying for ever."""
        if row.round > self._last_progress[0] or not isinstance(self._task, Task):
            self._last_progress = (row.round, self._coordinator.attempts, self._network.now)
        attempts = self._coordinator.attempts - self._last_progress[1]
        days = (self._network.now - self._last_progress[2]) / DAY
        require(
            attempts < MAX_FRUITLESS_ATTEMPTS and days < MAX_FRUITLESS_DAYS,
            f"Round {row.round + 1} isn't done after {attempts} attempts and {days:.1f} simulated days"
            f"{explain_obstacles(row.sat_out)}. Ease [simulation], or in [training] raise the timeouts or "
            "lower `min_devices`.",
        )
