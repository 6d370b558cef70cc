"""The device's record of its rounds. It is both the owner's history and the guard against replayed rounds."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path

from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.protocol.messages import Terms

FORMAT_VERSION = 1
KEPT_ENTRIES = 10_000
MAX_TRAINING_ANSWERS = 6
"""How often a round that was lost after unmasking may be trained again, so that a small fleet goes on."""
DAY = 86_400

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS counters (
    task TEXT, kind TEXT, epoch INT, ticket INT, round INT, answers INT, PRIMARY KEY (task, kind)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS history (
    id INTEGER PRIMARY KEY, time REAL, task TEXT, round INT, kind TEXT, dataset TEXT,
    outcome TEXT DEFAULT 'unfinished', detail TEXT DEFAULT '', shared TEXT DEFAULT 'nothing',
    bytes_up INT DEFAULT 0, bytes_down INT DEFAULT 0, seconds REAL DEFAULT 0
);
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


class Ledger:
    def __init__(self, path: Path | None) -> None:
        """With no path, it lives in memory."""
        self._lock = threading.Lock()
        try:
            self._database = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA cache_size = 64")
            [(version,)] = self._database.execute("PRAGMA user_version")
            if not version:
                self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise EdgefedError(f"{path} can't be opened ({error}). Restore it, or enrol anew.") from error
        if version > FORMAT_VERSION:
            raise EdgefedError(f"{path} was written by a newer edgefed. Upgrade this one.")

    def close(self) -> None:
        self._database.close()

    def count_start(self) -> int:
        with self._transaction(synced=True) as database:
            database.execute("UPDATE starts SET count = count + 1")
            return int(database.execute("SELECT count FROM starts").fetchone()[0])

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
            if answers >= (1 if terms.work.single_answer else MAX_TRAINING_ANSWERS):
                raise SitOut(
                    Reason.ALREADY_ANSWERED, "Another answer to this round could single the device out."
                )
            counters = (*_key(terms), terms.epoch, terms.ticket, terms.round, answers)
            database.execute("REPLACE INTO counters VALUES (?, ?, ?, ?, ?, ?)", counters)

    def count_answer(self, terms: Terms) -> None:
        """Call it before a sum can be read. One more retry of training after a power cut is harmless."""
        with self._transaction(synced=terms.work.single_answer) as database:
            database.execute(
                "UPDATE counters SET answers = answers + 1 WHERE task = ? AND kind = ?", _key(terms)
            )

    def begin(self, *, task: str, round: int, kind: str, dataset: str) -> int:
        with self._transaction() as database:
            insert = "INSERT INTO history (time, task, round, kind, dataset) VALUES (?, ?, ?, ?, ?)"
            entry = database.execute(insert, (time.time(), task, round, kind, dataset)).lastrowid or 0
            database.execute("DELETE FROM history WHERE id <= ?", (entry - KEPT_ENTRIES,))
        return entry

    def amend(self, entry: int, **values: str | float) -> None:
        assignments = ", ".join(f"{column} = :{column}" for column in values)
        with self._transaction() as database:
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
            self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            with self._database:
                yield self._database


def _key(terms: Terms) -> tuple[str, str]:
    return terms.task, terms.work.kind
