"""PostgreSQL, which coordinators on several machines can share."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError

from coordinator.store.database import PATIENCE_SECONDS, Database
from coordinator.store.outage import Outage
from edge_agent.core.errors import EdgefedError
from edge_agent.host.files import Busy

_LOCKS, _LEAD, _SCHEMA = int.from_bytes(b"edge"), 1, 2
_IS_LED = text(
    f"SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = {_LOCKS} "
    f"AND objid = {_LEAD} AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))"
)
# Each end gives up on a silent machine after about 20 s. That is what frees a dead coordinator's lead.
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 3, "tcp_user_timeout": 20_000}
_SERVER = f"""
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 3; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 20000; SET lock_timeout = '{PATIENCE_SECONDS}s'
"""
_DISK_FULL, _READ_ONLY, _FORBIDDEN = "53100", "25006", "42501"


class Postgres(Database):
    def __init__(self, address: str) -> None:
        url = _parse(address)
        try:
            engine = create_engine(
                url.set(drivername="postgresql+psycopg"), connect_args=_CLIENT, pool_pre_ping=True
            )
        except ImportError as error:
            raise EdgefedError("PostgreSQL needs psycopg. Install edgefed's [cluster] extra.") from error
        _require_known_parameters(url, engine.dialect.loaded_dbapi)
        super().__init__(engine, url.difference_update_query(["password", "sslpassword"]).render_as_string())
        event.listen(engine, "connect", _configure)

    @contextmanager
    def lead(self) -> Iterator[Callable[[], None]]:
        """The lock lasts as long as its connection, which therefore never goes back to the pool."""
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            if not connection.scalar(select(func.pg_try_advisory_lock(_LOCKS, _LEAD))):
                raise Busy(f"`edgefed serve` is already running on {self.name}.")
            try:
                yield lambda: connection.exec_driver_sql("SELECT 1").close()
            finally:
                connection.invalidate()

    def is_led(self) -> bool:
        with self.engine.connect() as connection:
            return bool(connection.scalar(_IS_LED))

    def exists(self) -> bool:
        return inspect(self.engine).has_table("alembic_version")

    def lock_schema(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_LOCKS, _SCHEMA)))

    def freeze(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def shrink(self) -> None:
        """Autovacuum sees to it."""

    def _outage_for(self, error: BaseException) -> Outage | None:
        driver, code = self.engine.dialect.loaded_dbapi, getattr(error, "sqlstate", None)
        cause = str(error).partition("\n")[0]
        if code == _DISK_FULL:
            return Outage(f"The disk that holds {self.name} is full. Free some space.")
        if code in (_READ_ONLY, _FORBIDDEN):
            return Outage(f"{self.name} can't be written ({cause}). Name the primary server, as its owner.")
        if isinstance(error, driver.OperationalError | driver.InterfaceError):
            return Outage(f"{self.name} can't be reached ({cause}). Check the server and the URL.")
        return None


def _parse(address: str) -> URL:
    try:
        if (url := make_url(address)).drivername in ("postgresql", "postgres", "postgresql+psycopg"):
            return url
    except (ArgumentError, ValueError):
        pass
    raise EdgefedError("The database's URL must be like postgresql://USER:PASSWORD@HOST:5432/DATABASE.")


def _require_known_parameters(url: URL, driver: Any) -> None:
    try:
        driver.conninfo.make_conninfo(**dict.fromkeys(url.query, ""))
    except driver.ProgrammingError as error:
        raise EdgefedError(
            f"The database's URL has an {str(error).strip()}. It takes libpq's, such as sslmode."
        ) from error


def _configure(connection: Any, _: object) -> None:
    with closing(connection.cursor()) as cursor:
        cursor.execute(_SERVER)
    connection.commit()
