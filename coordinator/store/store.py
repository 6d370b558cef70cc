"""Opens the store, and brings its tables up to date."""

import time
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Engine, create_engine, event, func, inspect, select, text
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import sessionmaker

from coordinator.store.census import Census
from coordinator.store.devices import Devices
from coordinator.store.history import History
from coordinator.store.queries import Queries
from coordinator.store.releases import Releases
from coordinator.store.tables import EpochRow
from coordinator.store.tasks import Tasks
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require

MIGRATIONS = Path(__file__).parent / "migrations"


class Store:
    """Commands and the running coordinator talk through it, so each call is its own transaction."""

    def __init__(self, folder: Path) -> None:
        database = folder / "edgefed.db"
        self.engine = create_engine(
            URL.create("sqlite", database=str(database)), connect_args={"timeout": 30}
        )
        event.listen(self.engine, "connect", _configure_sqlite)
        try:
            _migrate(self.engine)
        except DatabaseError as error:
            raise EdgefedError(
                f"{database} can't be opened ({error.orig}). Restore it from a backup."
            ) from error
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.devices = Devices(self.engine, self._sessions)
        self.tasks = Tasks(self._sessions, folder / "tasks")
        self.census = Census(self._sessions)
        self.history = History(self._sessions)
        self.queries = Queries(self._sessions)
        self.releases = Releases(self._sessions, folder / "releases")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    def begin_epoch(self) -> int:
        """Above every earlier one. The date keeps that true after a restore from a backup."""
        with self._sessions.begin() as session:
            epoch = max((session.scalar(select(func.max(EpochRow.epoch))) or 0) + 1, int(time.time()))
            session.add(EpochRow(epoch=epoch))
        return epoch


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")


def _migrate(engine: Engine) -> None:
    known = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/*.py"))
    with engine.begin() as connection:
        versioned = inspect(connection).has_table("alembic_version")
        stored = connection.scalar(text("SELECT version_num FROM alembic_version")) if versioned else None
        if stored == known[-1]:
            return
        require(stored in (None, *known), "This store was written by a newer edgefed. Upgrade this one.")
        # Alembic takes longer to import than most commands take to run.
        from alembic import command, config

        connection.exec_driver_sql("BEGIN IMMEDIATE")  # Left alone, sqlite3 commits each table on its own.
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")
