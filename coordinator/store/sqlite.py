"""The default database: one file in the home."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect

from coordinator.home import Home
from coordinator.store.database import PATIENCE_SECONDS, Database
from coordinator.store.outage import Damaged, Outage
from edge_agent.host.files import is_held

_NEW_FILE = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL"
"""Larger pages would take models faster, and small changes slower."""
_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = FAST
"""


def skip_syncs(engine: Engine) -> None:
    """For a store that needn't outlive a power cut. A server's syncs are its own affair."""
    if engine.dialect.name == "sqlite":
        event.listen(
            engine, "checkout", lambda connection, *_: connection.execute("PRAGMA synchronous = OFF")
        )


class Sqlite(Database):
    def __init__(self, path: Path, *, shared: bool = True) -> None:
        """If it isn't `shared`, a commit leaves everything in the one file."""
        self._path, self._journal = path, "WAL" if shared else "DELETE"
        url = URL.create("sqlite", database=str(path))
        super().__init__(create_engine(url, connect_args={"timeout": PATIENCE_SECONDS}), str(path))
        event.listen(self.engine, "connect", self._configure)

    @contextmanager
    def lead(self) -> Iterator[Callable[[], None]]:
        """The home's lock keeps others out. But SQLite would go on writing to a file that is gone."""
        opened = self._identity()

        def check() -> None:
            if self._identity() != opened:
                raise Outage(f"{self.name} was moved or deleted. Put it back, or use `edgefed restore`.")

        yield check

    def is_led(self) -> bool:
        return is_held(Home(self._path.parent).lock)

    def exists(self) -> bool:
        return self._path.exists() and inspect(self.engine).has_table("alembic_version")

    def lock_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # Left alone, sqlite3 commits each table on its own.

    def freeze(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def shrink(self) -> None:
        with closing(self.engine.raw_connection()) as connection, suppress(sqlite3.OperationalError):
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint")

    def _configure(self, connection: Any, _: object) -> None:
        if connection.execute("PRAGMA page_count").fetchone() == (0,):
            connection.executescript(_NEW_FILE)
        connection.executescript(f"PRAGMA journal_mode = {self._journal}; {_SETTINGS}")

    def _identity(self) -> int | None:
        with suppress(OSError):
            return self._path.stat().st_ino
        return None

    def _outage_for(self, error: BaseException) -> Outage | None:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL:
                return Outage(f"The disk that holds {self.name} is full. Free some space.")
            case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                return Outage(
                    f"{self.name} can't be used ({error}). Check that its disk is there, has room and may be "
                    "written."
                )
            case sqlite3.SQLITE_BUSY:
                return Outage(f"Another program keeps {self.name} locked. Wait for it, or end it.")
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                return Damaged(f"{self.name} is damaged ({error}). Use `edgefed restore` with a backup.")
        return None
