"""Which database a home's store is in, as its store.toml says."""

from dataclasses import asdict, dataclass
from pathlib import Path

from sqlalchemy import inspect

from coordinator.home.folder import write_settings
from coordinator.store.database import Database
from coordinator.store.postgres import Postgres
from coordinator.store.sqlite import Sqlite
from edge_agent.core.settings import parse_settings, require

FORMAT_VERSION = 1
LOCATION_FILE, SQLITE_FILE = "store.toml", "edgefed.db"


@dataclass(frozen=True)
class Location:
    """It is saved once the tables are built, so a database that is missing later was lost."""

    format: int = FORMAT_VERSION
    url: str | None = None

    def __post_init__(self) -> None:
        require(self.format <= FORMAT_VERSION, "it was written by a newer edgefed. Upgrade this one.")

    @classmethod
    def of(cls, home: Path) -> "Location | None":
        path = home / LOCATION_FILE
        return parse_settings(path.read_bytes(), cls, source=str(path)) if path.exists() else None

    def save(self, home: Path) -> None:
        write_settings(home / LOCATION_FILE, asdict(self))

    def database(self, home: Path) -> Database:
        return Sqlite(home / SQLITE_FILE) if self.url is None else Postgres(self.url)


def has_store(home: Path) -> bool:
    return any((home / name).exists() for name in (LOCATION_FILE, SQLITE_FILE))


def require_store(home: Path) -> None:
    """Opening it would otherwise make an empty one, whose coordinator would turn every device away."""
    require(
        has_store(home),
        f"{home} has no {LOCATION_FILE}. For a standby, copy it from the leader's home; "
        "otherwise use `edgefed restore`.",
    )


def require_vacant(url: str) -> None:
    database = Postgres(url)
    try:
        require(
            not inspect(database.engine).get_table_names(),
            f"{database.name} already holds tables. Name an empty database; for a standby, copy the home.",
        )
    finally:
        database.engine.dispose()
