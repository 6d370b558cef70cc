"""What `--wait` does."""

import time

from coordinator.home import Home
from coordinator.overview import NOT_SERVING, pause_of, release_status
from coordinator.progress import Progress, require_finished
from coordinator.store.store import Store
from coordinator.store.tables import State
from edge_agent.core.errors import EdgefedError

POLL_SECONDS = 0.2


def watch_task(home: Home, store: Store, task_id: str, *, quiet: bool = False) -> None:
    with Progress(store, task_id, quiet=quiet) as progress:
        require_finished(
            progress.follow(
                lambda _: pause_of(home) or (home.broker_problem.read() if store.is_served() else NOT_SERVING)
            )
        )


def watch_release(home: Home, store: Store, release: str) -> None:
    """Prints each change, and raises unless the release goes out in full."""
    shown = None
    while (status := release_status(store, store.releases.get(release), serving=store.is_served()))[
        "state"
    ] == State.RUNNING:
        if (
            status["detail"]
            and (line := f"stage {status['stage']} ({status['percent']:g}%): {status['detail']}") != shown
        ):
            print(shown := line, flush=True)
        time.sleep(POLL_SECONDS)
    title = f"{status['name']} version {status['version']}"
    if status["state"] == State.ROLLED_BACK:
        raise EdgefedError(f"{title} was rolled back at stage {status['stage']}: {status['detail']}.")
    if status["state"] == State.PAUSED:
        raise EdgefedError(f"{title} was paused at stage {status['stage']}.")
    print(f"{title} is out. Devices that are offline get it when they return.")
