"""Events that an application logs, as CSV datasets with a retention limit.

An event is one append, which the system writes out when it likes: a power cut may cost the last few, and
an SD card is spared a flush for each. Reaching a limit removes a tenth more than it must, so that the
file is seldom rewritten.
"""

import csv
import math
import numbers
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from itertools import islice
from pathlib import Path

import numpy as np

from edge_agent.core.data_spec import DataSpec, fold, require_distinct
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require
from edge_agent.host.files import exclusively, replace_durably, write_atomically

MAX_COLUMNS = 100
MAX_TEXT_LENGTH = 4000
_KEPT_SHARE = 0.9
_MARKER = ".events"
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


class EventLog:
    """Any thread or process may record, and expire."""

    def __init__(
        self,
        folder: Path,
        *,
        keep_days: float = 30,
        keep_rows: int = 100_000,
        clock: Callable[[], float] = time.time,
    ) -> None:
        require(keep_days > 0, f"`keep_days` must be more than 0, not {keep_days}.")
        require(keep_rows >= 1, f"`keep_rows` must be at least 1, not {keep_rows}.")
        self._folder, self._clock = folder, clock
        self._keep_seconds, self._keep_rows = keep_days * 86_400, keep_rows
        self._logs: dict[str, _Log] = {}
        self._lock = threading.Lock()

    def record(self, dataset: str, /, **columns: object) -> None:
        """Takes text, numbers, booleans, dates and None. The `time` column is filled in."""
        cells = {fold(name): _cell(name, value) for name, value in columns.items()}
        require(bool(columns), 'An event needs a column, as in record("taps", button="ok").')
        require_distinct(["time", *columns], "the event's columns, which always include `time`,")
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._alone():
            log = self._open(dataset)
            if added := [name for name in columns if fold(name) not in log.places]:
                log.rewrite(added=added)
            self._enforce(log, room=1)
            log.append(_stamp(self._clock()), cells)

    def expire(self) -> None:
        """Applies the limits to every log in the folder, also to those that get no more events."""
        for name in [marker.stem[1:] for marker in self._folder.glob(f".*{_MARKER}")]:
            with suppress(EdgefedError), self._alone():  # `record` reports a damaged log.
                if (self._folder / f"{name}.csv").exists():
                    self._enforce(self._open(name), room=0)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """The agent rewrites a log to expire it, and must not lose what an application adds meanwhile."""
        busy = f"Another process has held the event logs in {self._folder} for too long. Try again."
        with self._lock, exclusively(self._folder / ".events.lock", busy, patience=30):
            yield

    def _open(self, dataset: str) -> "_Log":
        if dataset not in self._logs or self._logs[dataset].was_changed():
            self._logs[dataset] = _Log(self._folder, DataSpec(dataset).name)
        return self._logs[dataset]

    def _enforce(self, log: "_Log", *, room: int) -> None:
        now = self._clock()
        if log.oldest and log.oldest < _stamp(now - self._keep_seconds):
            log.rewrite(since=_stamp(now - _KEPT_SHARE * self._keep_seconds))
        if log.rows + room > self._keep_rows:
            log.rewrite(skip=log.rows - int(_KEPT_SHARE * self._keep_rows))


class _Log:
    oldest: bytes
    _size: int

    def __init__(self, folder: Path, name: str) -> None:
        self._path, marker = folder / f"{name}.csv", folder / f".{name}{_MARKER}"
        if not marker.exists():  # Retention must never eat a file that someone else put there.
            require(not self._path.exists(), f"{self._path} is not an event log. Record under another name.")
            write_atomically(marker, b"")
        if not self._path.exists() or not self._path.stat().st_size:
            write_atomically(self._path, b"time\n", private=True)
        self._load()

    def was_changed(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.stat().st_size != self._size
        return True

    def append(self, stamp: bytes, cells: Mapping[str, str]) -> None:
        line = stamp + "".join(f",{cells.get(name, '')}" for name in self.places).encode(errors="replace")
        with self._path.open("ab") as file:
            self._size += file.write(line + b"\n")
        self.rows += 1
        self.oldest = min(self.oldest or stamp, stamp)

    def rewrite(self, *, added: list[str] | None = None, since: bytes = b"", skip: int = 0) -> None:
        added = added or []
        require(len(self.places) + len(added) <= MAX_COLUMNS, f"A log takes at most {MAX_COLUMNS} columns.")
        draft, records = self._path.with_name(f".{self._path.name}.draft"), self._records()
        with draft.open("wb") as file:
            draft.chmod(self._path.stat().st_mode)
            file.write(
                next(records).rstrip() + "".join(f",{_quoted(name)}" for name in added).encode() + b"\n"
            )
            ending = b"," * len(added) + b"\n"
            file.writelines(row.rstrip() + ending for row in islice(records, skip, None) if row >= since)
            file.flush()
            os.fsync(file.fileno())
        replace_durably(draft, self._path)
        self._load()

    def _load(self) -> None:
        """Also removes an event that a crash cut short."""
        records = self._records()
        header = next(records, b"")
        names = next(csv.reader([header.decode(errors="replace")]))
        require(names[:1] == ["time"], f"{self._path} no longer starts with the column `time`. Remove it.")
        self.places = [fold(name) for name in names[1:]]
        self.rows, self.oldest, self._size = 0, b"", len(header)
        for row in records:
            self.rows += 1
            self._size += len(row)
            if stamp := _STAMP.match(row):
                self.oldest = min(self.oldest or stamp[0], stamp[0])
        if self.was_changed():
            os.truncate(self._path, self._size)

    def _records(self) -> Iterator[bytes]:
        """Whole rows, which may span lines. After a power cut, a file can end in zeros."""
        with self._path.open("rb") as file:
            record = b""
            for line in file:
                record += line
                if b"\0" in line:
                    return
                if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
                    yield record
                    record = b""


def _stamp(seconds: float) -> bytes:
    """These sort as the times do."""
    return f"{datetime.fromtimestamp(max(0, seconds), UTC).isoformat(timespec='milliseconds')[:-6]}Z".encode()


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""').replace("\0", "\ufffd") + '"'


def _cell(name: str, value: object) -> str:
    if isinstance(value, str):
        require(
            len(value) <= MAX_TEXT_LENGTH, f"`{name}` is over {MAX_TEXT_LENGTH:,} characters. Shorten it."
        )
        return _quoted(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        # A reader could take 1.234 for a thousand and more, but not 1.2340.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(float(value))) if math.isfinite(value) else ""
    if isinstance(value, date):
        return value.isoformat()
    if value is None:
        return ""
    raise EdgefedError(f"`{name}` is a {type(value).__name__}. Record text, a number, a boolean or a date.")
