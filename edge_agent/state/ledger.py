"""The device's record of its rounds: the owner's history, privacy charges and the guard on replays."""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

from edge_agent.core.data_spec import fold
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.protocol.messages import Terms

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
KEPT_ENTRIES = 10_000
MAX_TRAINING_ANSWERS = 6
"""How often a round that was lost after unmasking may be trained again, so that a small fleet goes on."""
RETRAINING_SECONDS = 3600
"""After those, once in so long. Never again would leave the task stuck for good."""
DAY = 86_400

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS counters (
    task TEXT, kind TEXT, epoch INT, ticket INT, round INT, answers INT, PRIMARY KEY (task, kind)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS history (
    id INTEGER PRIMARY KEY, time REAL, task TEXT, round INT, kind TEXT, dataset TEXT,
    outcome TEXT DEFAULT 'unfinished', detail TEXT DEFAULT '', shared TEXT DEFAULT 'nothing',
    bytes_up INT DEFAULT 0, bytes_down INT DEFAULT 0, seconds REAL DEFAULT 0, rho REAL DEFAULT 0
);
CREATE TABLE IF NOT EXISTS charges (
    dataset TEXT, task TEXT, time REAL, rho REAL, PRIMARY KEY (dataset, task)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS starts (count INT);
INSERT INTO starts SELECT 0 WHERE NOT EXISTS (SELECT * FROM starts);
CREATE INDEX IF NOT EXISTS history_by_time ON history (time);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Entry:
    time: float
    task: str
    round: int
    kind: str
    dataset: str
    outcome: str
    detail: str
    shared: str
    bytes_up: int
    bytes_down: int
    seconds: float
    rho: float
    """Infinite for work without noise of the device's own."""


@dataclass(frozen=True)
class Spending:
    rho: float
    """Of the noised work."""
    unbounded: bool
    """Whether there was also work without noise of the device's own."""


class Ledger:
    def __init__(self, path: Path | None) -> None:
        """With no path, it lives in memory."""
        self._lock, self._on_disk = threading.Lock(), path is not None
        try:
            self._database = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA cache_size = 64")
            [(version,)] = self._database.execute("PRAGMA user_version")
            if not version:
                self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise EdgefedError(
                f"{path} can't be opened ({error}). Restore it, or delete it and enrol with --new-identity."
            ) from error
        if version > FORMAT_VERSION:
            raise EdgefedError(f"{path} was written by a newer edgefed. Upgrade this one.")

    def close(self) -> None:
        self._database.close()

    def to_bytes(self) -> bytes:
        return self._database.serialize()

    def load(self, data: bytes) -> None:
        """From then on it lives in memory."""
        self._database.deserialize(data)

    def count_start(self) -> int:
        with self._transaction(synced=True) as database:
            database.execute("UPDATE starts SET count = count + 1 WHERE count >= 0")
            return max(int(database.execute("SELECT count FROM starts").fetchone()[0]), 0)

    def mark_copy(self, is_copy: bool) -> None:
        """A copy stops counting its starts, or it would overtake the original by restarting."""
        with self._transaction(synced=True) as database:
            database.execute("UPDATE starts SET count = ?", (-1 if is_copy else 0,))

    def is_copy(self) -> bool:
        with self._transaction() as database:
            return bool(database.execute("SELECT count < 0 FROM starts").fetchone()[0])

    def claim(self, terms: Terms) -> None:
        """Refuses a round that is stale or already answered. The claim is on disk when this returns."""
        with self._transaction(synced=True) as database:
            query = "SELECT epoch, ticket, round, answers FROM counters WHERE task = ? AND kind = ?"
            epoch, ticket, round_, answers = database.execute(query, _key(terms)).fetchone() or (0, 0, 0, 0)
            if (terms.epoch, terms.ticket) <= (epoch, ticket) or (
                terms.epoch == epoch and terms.round < round_
            ):
                raise SitOut(Reason.STALE_ROUND, "The round is no newer than one that this device has seen.")
            answers = answers if terms.round == round_ else 0
            if not (terms.own_noise or _may_answer_again(database, terms, answers)):
                raise SitOut(
                    Reason.ALREADY_ANSWERED, "Another answer to this round could single the device out."
                )
            counters = (*_key(terms), terms.epoch, terms.ticket, terms.round, answers)
            database.execute("REPLACE INTO counters VALUES (?, ?, ?, ?, ?, ?)", counters)

    def count_answer(self, terms: Terms, entry: int, shared: str) -> None:
        """Call it before a sum can be read. One more retry of training after a power cut is harmless."""
        with self._transaction(synced=terms.work.single_answer) as database:
            database.execute(
                "UPDATE counters SET answers = answers + 1 WHERE task = ? AND kind = ?", _key(terms)
            )
            database.execute("UPDATE history SET shared = ? WHERE id = ?", (shared, entry))
            if not terms.own_noise:
                _add_charge(database, terms, entry, math.inf)

    def charge(self, terms: Terms, entry: int, rho: float) -> None:
        """It is on disk when this returns."""
        with self._transaction(synced=True) as database:
            _add_charge(database, terms, entry, rho)

    def spent(self, terms: Terms, *, days: float | None) -> tuple[float, float]:
        """The rho of noised work on these terms' dataset within so many days, and on their task."""
        with self._transaction() as database:
            [(on_task,)] = database.execute(
                "SELECT total(rho) FROM charges WHERE task = ?", (f"noised {terms.task}",)
            )
        return self.spending(days=days).get(fold(terms.work.data.name), Spending(0, False)).rho, on_task

    def spending(self, *, days: float | None) -> dict[str, Spending]:
        query = (
            "SELECT dataset, total(CASE WHEN task != 'noiseless' THEN rho END), max(task = 'noiseless') "
            "FROM charges WHERE time > ? GROUP BY dataset"
        )
        with self._transaction() as database:
            rows = database.execute(query, (time.time() - days * DAY if days else -math.inf,))
            return {dataset: Spending(rho, bool(unbounded)) for dataset, rho, unbounded in rows}

    def begin(self, *, task: str, round: int, kind: str, dataset: str) -> int:
        entry = 0
        with _history_is_optional(), self._transaction() as database:
            insert = "INSERT INTO history (time, task, round, kind, dataset) VALUES (?, ?, ?, ?, ?)"
            entry = database.execute(insert, (time.time(), task, round, kind, dataset)).lastrowid or 0
            database.execute("DELETE FROM history WHERE id <= ?", (entry - KEPT_ENTRIES,))
        return entry

    def amend(self, entry: int, **values: str | float) -> None:
        assignments = ", ".join(f"{column} = :{column}" for column in values)
        with _history_is_optional(), self._transaction() as database:
            database.execute(f"UPDATE history SET {assignments} WHERE id = :id", values | {"id": entry})

    def history(self, limit: int = KEPT_ENTRIES) -> list[Entry]:
        """The latest entries, oldest first."""
        columns = ", ".join(field.name for field in fields(Entry))
        with self._transaction() as database:
            rows = database.execute(f"SELECT {columns} FROM history ORDER BY id DESC LIMIT ?", (limit,))
            return [Entry(*row) for row in rows][::-1]

    def bytes_today(self) -> int:
        """Within a day of now, either way, so that a clock that jumps can't block the device for longer."""
        query = "SELECT total(bytes_up + bytes_down) FROM history WHERE time BETWEEN ? AND ?"
        with self._transaction() as database:
            return int(database.execute(query, (time.time() - DAY, time.time() + DAY)).fetchone()[0])

    @contextmanager
    def _transaction(self, *, synced: bool = False) -> Iterator[sqlite3.Connection]:
        """Unsynced writes survive a kill. They reach the card with the next synced one, once a round."""
        with self._lock:
            if self._on_disk:
                self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            with self._database:
                yield self._database


@contextmanager
def _history_is_optional() -> Iterator[None]:
    """On a full disk the claim fails too, so nothing leaves the device unrecorded."""
    try:
        yield
    except (sqlite3.Error, OverflowError) as error:
        log.warning("The history can't be written: %s", error)


def _key(terms: Terms) -> tuple[str, str]:
    return terms.task, terms.work.kind


def _may_answer_again(database: sqlite3.Connection, terms: Terms, answers: int) -> bool:
    if terms.work.single_answer or answers < MAX_TRAINING_ANSWERS:
        return not (terms.work.single_answer and answers)
    query = "SELECT max(time) FROM history WHERE round = ? AND kind = ? AND shared != 'nothing'"
    [(latest,)] = database.execute(query, (terms.round, terms.work.kind))
    return latest is not None and time.time() >= latest + RETRAINING_SECONDS


def _add_charge(database: sqlite3.Connection, terms: Terms, entry: int, rho: float) -> None:
    """Noiseless work has a row of its own, so that its infinity can never hide a task's real charges."""
    task = f"noised {terms.task}" if rho < math.inf else "noiseless"
    database.execute(
        "INSERT INTO charges VALUES (?, ?, ?, ?) "
        "ON CONFLICT (dataset, task) DO UPDATE SET time = max(time, excluded.time), rho = rho + excluded.rho",
        (fold(terms.work.data.name), task, time.time(), rho),
    )
    database.execute("UPDATE history SET rho = rho + ? WHERE id = ?", (rho, entry))
