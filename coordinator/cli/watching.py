"""What `--wait` does."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from coordinator.home import Home
from coordinator.overview import NOT_SERVING, pause_of, release_status
from coordinator.progress import POLL_SECONDS, Progress, require_finished
from coordinator.store.store import Store
from coordinator.store.tables import State, TaskRow
from edge_agent.core.errors import EdgefedError


def watch_task(home: Home, store: Store, task_id: str, *, quiet: bool = False) -> None:
    def hindrance(_: TaskRow) -> str | None:
        return pause_of(home) or (home.broker_problem.read() if store.is_served() else NOT_SERVING)

    with (
        _watching(store.tasks.get(task_id).name, "cancel"),
        Progress(store, task_id, quiet=quiet) as progress,
    ):
        require_finished(progress.follow(hindrance))


def watch_release(home: Home, store: Store, release: str) -> None:
    """Prints each change, and raises unless the release goes out in full."""
    shown = None
    with _watching(store.releases.get(release).name, "rollback"):
        while True:
            status = release_status(store, store.releases.get(release), serving=store.is_served())
            if status["state"] != State.RUNNING:
                break
            line = f"stage {status['stage']} ({status['percent']:g}%): {pause_of(home) or status['detail']}"
            if status["detail"] and line != shown:
                print(shown := line, flush=True)
            time.sleep(POLL_SECONDS)
    title = f"{status['name']} version {status['version']}"
    if status["state"] == State.ROLLED_BACK:
        raise EdgefedError(f"{title} was rolled back at stage {status['stage']}: {status['detail']}.")
    if status["state"] == State.PAUSED:
        raise EdgefedError(f"{title} was paused at stage {status['stage']}.")
    print(f"{title} is out. Devices that are offline get it when they return.")


@contextmanager
def _watching(name: str, ending_command: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(
            f"\n{name} goes on. `edgefed status` shows it, and `edgefed {ending_command} {name}` ends it."
        )
