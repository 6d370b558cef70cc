"""The command line's tasks and queries, for a program or a notebook on the coordinator's machine."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from coordinator.home import Home
from coordinator.overview import fleet_status, require_serving, summarise
from coordinator.progress import POLL_SECONDS, require_finished
from coordinator.results import write_results
from coordinator.store.location import require_store
from coordinator.store.store import Store
from coordinator.store.tables import State
from coordinator.submission import plain, query_tables, read_submission, submission_from
from edge_agent.core.settings import require


class Client:
    """Results are plain dictionaries. A query's `figures` is a list of rows, ready for a data frame."""

    def __init__(self, home: str | Path | None = None) -> None:
        self._home = Home(Path(home).expanduser() if home else None)
        self._home.fleet()
        require_store(self._home.path)
        self._store = Store(self._home.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    def submit(self, task: str | Path | Mapping[str, Any]) -> str:
        """Takes a task file, or a dictionary with the same tables. Returns the task's name."""
        submission = (
            submission_from(plain(task), Path.cwd(), source="The task")
            if isinstance(task, Mapping)
            else read_submission(Path(task))
        )
        submission.store(self._store)
        return submission.task.name

    def query(
        self, kind: str, dataset: str, column: str | None = None, *, timeout: float | None = None, **keys: Any
    ) -> dict[str, Any]:
        """Asks, and waits for the result.

        `keys` are those of [query], with `epsilon`, `delta`, `name`, and `header` for files that have none.
        """
        require(
            not keys.get("every") or bool(keys.get("repeats")),
            "A series with no `repeats` never ends. Start it with `submit`, and read it with `results`.",
        )
        require_serving(self._store)
        return self.wait(self.submit(query_tables(kind, dataset, column, keys)), timeout=timeout)

    def wait(self, name: str, *, timeout: float | None = None) -> dict[str, Any]:
        """Raises unless the task finishes. After a `TimeoutError` it goes on, and can be waited for again."""
        task_id, began = self._store.tasks.named(name).id, time.monotonic()
        while (task := self._store.tasks.get(task_id)).state == State.RUNNING:
            require(self._store.is_served(), f"`edgefed serve` isn't running. {name} will go on once it is.")
            if timeout is not None and time.monotonic() > began + timeout:
                raise TimeoutError(f"{name} is still {task.detail or 'running'}.")
            time.sleep(POLL_SECONDS)
        require_finished(task)
        return summarise(self._store, task_id)

    def results(self, name: str, *, out: str | Path | None = None) -> dict[str, Any]:
        """As things stand. With `out`, it also writes that RUN folder."""
        task_id = self._store.tasks.named(name).id
        return write_results(self._store, task_id, Path(out)) if out else summarise(self._store, task_id)

    def status(self) -> dict[str, Any]:
        return fleet_status(self._home, self._store)
