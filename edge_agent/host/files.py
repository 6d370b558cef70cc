"""Homes, and files that are whole or absent after a crash."""

import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import click

from edge_agent.core.errors import EdgefedError


def default_home(variable: str, name: str) -> Path:
    if chosen := os.environ.get(variable):
        return Path(chosen).expanduser().absolute()
    if sys.platform in ("darwin", "win32"):
        return Path(click.get_app_dir(name, roaming=False))
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / name


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    mode = 0o600 if private else 0o666
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    replace_durably(draft, path)


def replace_durably(source: Path, target: Path) -> None:
    source.replace(target)
    if sys.platform != "win32":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def keep_newest(paths: Iterable[Path], count: int) -> None:
    for old in sorted(paths, key=lambda path: path.stat().st_mtime)[:-count]:
        old.unlink()


class Busy(EdgefedError):
    pass


@contextmanager
def exclusively(lock: Path, otherwise: str, *, patience: float = 1.0) -> Iterator[None]:
    """SQLite's lock works alike on every system, and goes when its process dies."""
    with closing(sqlite3.connect(lock, timeout=patience, check_same_thread=False)) as connection:
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise Busy(otherwise) from error
        yield


def is_held(lock: Path) -> bool:
    """It only reads, so it needn't wait, and two that look at once don't take each other for the holder."""
    if not lock.exists():
        return False
    with closing(sqlite3.connect(lock, timeout=0)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError:
            return True
    return False
