"""How much of a task's epsilon each device has used."""

from collections.abc import Iterable

from coordinator.store.tasks import Tasks
from edge_agent.core.privacy.accounting import epsilon_for
from edge_agent.core.privacy.noise import Noise


class Spending:
    """A device is counted when it is asked to upload, so this is never below the device's own ledger."""

    def __init__(self, task_id: str, noise: Noise, delta: float, tasks: Tasks) -> None:
        self.noise = noise
        self._task_id, self._delta, self._tasks = task_id, delta, tasks
        self._cap = _most_uploads(noise)
        self._uploads = tasks.spends(task_id)
        self._most = self._cap if tasks.get(task_id).restored else max(self._uploads.values(), default=0)
        self.exhausted = sum(uploads >= self._cap for uploads in self._uploads.values())

    @property
    def epsilon(self) -> float:
        """Of the device that has given the most."""
        return epsilon_after(self._most, self.noise, self._delta)

    def uploads(self, device: str) -> int:
        return self._uploads.get(device, 0)

    def has_left(self, device: str) -> bool:
        return self.uploads(device) < self._cap

    def charge(self, devices: Iterable[str]) -> None:
        charged = {device: self.uploads(device) + 1 for device in devices}
        self._tasks.record_spends(self._task_id, charged)
        self._uploads |= charged
        self._most = max([self._most, *charged.values()])
        self.exhausted += sum(uploads == self._cap for uploads in charged.values())


def epsilon_after(uploads: int, noise: Noise, delta: float) -> float:
    return epsilon_for(min(uploads, _most_uploads(noise)) * noise.rho, delta)


def _most_uploads(noise: Noise) -> int:
    return round(noise.task_rho / noise.rho)
