"""Builds the tables, and brings old ones up to date."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from coordinator.store.database import Database
from edge_agent.core.settings import require

MIGRATIONS = Path(__file__).parent / "migrations"
VERSIONS = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/*.py"))


def migrate(database: Database, connection: Connection) -> None:
    """It takes effect when the connection commits."""
    versioned = inspect(connection).has_table("alembic_version")
    stored = connection.scalar(text("SELECT version_num FROM alembic_version")) if versioned else None
    if stored == VERSIONS[-1]:
        return
    require(stored in (None, *VERSIONS), "This store was written by a newer edgefed. Upgrade this one.")
    # Alembic takes longer to import than most commands take to run.
    from alembic import command, config

    database.lock_schema(connection)
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
