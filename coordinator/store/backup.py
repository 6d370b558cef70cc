"""A backup is a SQLite file, followed by its SHA-256. It holds every table, and the home's keys."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from sqlalchemy import Connection, delete, insert, select, update

from coordinator.home import Home
from coordinator.store.database import Database
from coordinator.store.location import LOCATION_FILE, SQLITE_FILE, Location, require_vacant
from coordinator.store.outage import Outage
from coordinator.store.schema import migrate
from coordinator.store.sqlite import Sqlite
from coordinator.store.store import Store
from coordinator.store.tables import FileRow, FleetRow, Row, TaskRow
from coordinator.store.tasks import UNFINISHED
from edge_agent.core.errors import EdgefedError
from edge_agent.core.records import pack_versioned, unpack_versioned
from edge_agent.core.settings import require
from edge_agent.host.files import exclusively, replace_durably, write_atomically

FORMAT_VERSION = 1
EPOCH_MARGIN = 86_400
"""Devices refuse an epoch below one that they have seen, and the new machine's clock may be behind."""
_HOME_FILES = ("authority.key", "coordinator.key", "fleet.toml")  # The last is what makes it a home.
_STORE_FILES = (LOCATION_FILE, SQLITE_FILE, f"{SQLITE_FILE}-wal", f"{SQLITE_FILE}-shm")
_DIGEST_BYTES = 32
_LABEL = {"owner": "backup", "name": "label", "start": 0}


@dataclass(frozen=True)
class Label:
    taken: float
    home_files: dict[str, bytes]


def back_up(home: Home, store: Store, out: Path) -> Label:
    """It holds one moment, even while `serve` runs."""
    require(not out.exists(), f"{out} exists. Name a new file, so that no backup is ever lost to another.")
    require(out.parent.is_dir(), f"{out.parent} is not a folder. Make it, or name another file.")
    home.coordinator_key()
    paths = (home.path / name for name in _HOME_FILES)
    label = Label(time.time(), {path.name: path.read_bytes() for path in paths if path.exists()})
    with _scratch_in(out.parent) as draft:
        with store.engine.connect() as source, _writing(Sqlite(draft, shared=False)) as target:
            store.database.freeze(source)
            _copy_tables(source, target)
            target.execute(insert(FileRow), _LABEL | {"data": pack_versioned(label, FORMAT_VERSION)})
        with draft.open("rb+") as file:
            file.write(file_digest(file, sha256).digest())
        _put_in_place(draft, out)
    return label


def restore(home: Home, backup: Path, *, url: str | None, replace: bool) -> tuple[Label, Path | None]:
    """Also returns where the home's earlier files went. Nothing changes until the backup has been read."""
    require(
        replace or not home.exists,
        f"{home.path} already holds a fleet. Add --replace, which sets its files aside, or name another "
        "folder with EDGEFED_HOME.",
    )
    if url is not None:
        require_vacant(url)
    _require_no_leader_elsewhere(home)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        exclusively(home.lock, f"`edgefed serve` is running in {home.path}. Stop it first."),
        _scratch_in(home.path) as draft,
    ):
        shutil.copyfile(backup, draft)
        require(
            _strip_digest(draft), f"{backup} is damaged, or is not from `edgefed backup`. Name another file."
        )
        label = _prepare(draft)
        if url is not None:
            with (
                _writing(Sqlite(draft, shared=False)) as source,
                _writing(Location(url=url).database(home.path)) as target,
            ):
                _copy_tables(source, target)
        aside = _set_aside(home.path)
        if url is None:
            _put_in_place(draft, home.path / SQLITE_FILE)
        Location(url=url).save(home.path)
        for name in filter(label.home_files.__contains__, _HOME_FILES):
            write_atomically(home.path / name, label.home_files[name], private=True)
    return label, aside


def _require_no_leader_elsewhere(home: Home) -> None:
    """Two coordinators with one key would fight over the devices. A store that is lost has no leader."""
    is_led = False
    with suppress(Outage, EdgefedError):
        if (location := Location.of(home.path)) and location.url:
            database = location.database(home.path)
            try:
                is_led = database.is_led()
            finally:
                database.engine.dispose()
    require(
        not is_led, "`edgefed serve` is running on this home's database. Stop it first, on every machine."
    )


def _strip_digest(draft: Path) -> bool:
    """Returns whether it was right."""
    with draft.open("rb+") as file:
        end = file.seek(max(draft.stat().st_size - _DIGEST_BYTES, 0))
        claimed = file.read()
        file.truncate(end)
        file.seek(0)
        return end > 0 and file_digest(file, sha256).digest() == claimed


def _prepare(draft: Path) -> Label:
    """Turns a copy of the backup into a store."""
    with _writing(Sqlite(draft, shared=False)) as connection:
        packed = connection.scalars(select(FileRow.data).filter_by(**_LABEL)).one()
        label = unpack_versioned(packed, Label, FORMAT_VERSION)
        connection.execute(delete(FileRow).filter_by(**_LABEL))
        epoch = _epoch_after(connection.scalars(select(FleetRow.epoch)).one(), label.taken)
        connection.execute(update(FleetRow).values(epoch=epoch))
        connection.execute(update(TaskRow).where(TaskRow.state.in_(UNFINISHED)).values(restored=True))
    return label


def _epoch_after(backed_up: int, taken: float) -> int:
    """It goes by the date. Margins that added up would put one restore beyond the reach of the next."""
    by_date = int(max(time.time(), taken)) + EPOCH_MARGIN
    was_far_ahead = backed_up > by_date + EPOCH_MARGIN
    return backed_up + EPOCH_MARGIN if was_far_ahead else max(backed_up, by_date)


def _copy_tables(source: Connection, target: Connection) -> None:
    target.execute(delete(FleetRow))
    for table in Row.metadata.sorted_tables:
        batch = 16 if table is FileRow.__table__ else 1000
        for rows in source.execute(select(table).execution_options(yield_per=batch)).mappings().partitions():
            target.execute(insert(table), [dict(row) for row in rows])


def _set_aside(home: Path) -> Path | None:
    names = [name for name in (*reversed(_HOME_FILES), *_STORE_FILES) if (home / name).exists()]
    if not names:
        return None
    aside = Path(mkdtemp(prefix=time.strftime("replaced-%Y-%m-%d-"), dir=home))
    for name in names:
        (home / name).rename(aside / name)
    return aside


def _put_in_place(draft: Path, path: Path) -> None:
    draft.chmod(0o600)
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    replace_durably(draft, path)


@contextmanager
def _writing(database: Database) -> Iterator[Connection]:
    """One transaction, on tables that are up to date."""
    try:
        with database.engine.begin() as connection:
            migrate(database, connection)
            yield connection
    finally:
        database.engine.dispose()


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        yield Path(scratch) / SQLITE_FILE
