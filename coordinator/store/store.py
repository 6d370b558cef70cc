"""Opens the store."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from coordinator.store.census import Census
from coordinator.store.devices import Devices
from coordinator.store.files import Files
from coordinator.store.history import History
from coordinator.store.location import Location, require_vacant
from coordinator.store.outage import Damaged
from coordinator.store.queries import Queries
from coordinator.store.releases import Releases
from coordinator.store.retention import Retention
from coordinator.store.schema import migrate
from coordinator.store.sessions import Sessions
from coordinator.store.tasks import Tasks
from edge_agent.core.settings import require


class Store:
    """Commands and the running coordinator talk through it, so each call is its own transaction."""

    def __init__(self, home: Path, *, url: str | None = None) -> None:
        """If the home has no store yet, one is made: at `url`, or else in SQLite."""
        location = Location.of(home)
        self.database = (location or Location(url=url)).database(home)
        self.engine = self.database.engine
        with ExitStack() as on_failure:
            on_failure.push(self)
            if location and not self.database.exists():
                raise Damaged(
                    f"{self.database.name} is missing or empty. Put it back, or use `edgefed restore`."
                )
            with self.engine.begin() as connection:
                migrate(self.database, connection)
            if not location:
                with suppress(FileExistsError, FileNotFoundError):  # Another process is saving it too.
                    Location(url=url).save(home)
            on_failure.pop_all()
        self.sessions = sessions = Sessions(self.engine)
        self.files = Files(sessions)
        self.devices = Devices(self.engine, sessions)
        self.tasks = Tasks(sessions, self.files)
        self.census = Census(sessions)
        self.history = History(sessions)
        self.queries = Queries(sessions)
        self.releases = Releases(sessions, self.files)
        self.retention = Retention(sessions, self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.engine.dispose()

    def begin_epoch(self) -> int:
        return self.sessions.begin_epoch()

    def is_served(self) -> bool:
        """On any machine."""
        return self.database.is_led()


def make_store_at(url: str, home: Path) -> None:
    """Call it before the home has keys, so that a failure can't leave a fleet that falls back on SQLite."""
    if (location := Location.of(home)) != Location(url=url):
        require(not location, f"{home} already has a store. Name another folder with EDGEFED_HOME.")
        require_vacant(url)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        Store(home, url=url).close()
