"""Arrays that a device carries from one round of a task to the next."""

import threading
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from edge_agent.host.files import keep_newest, write_atomically

FORMAT_VERSION = 1

Arrays = list[NDArray[Any]]


class Keepsakes:
    """They stay in memory while rounds follow each other, which spares the SD card."""

    def __init__(self, folder: Path | None, *, kept: int = 16) -> None:
        self._folder, self._kept = folder, kept
        self._held: dict[tuple[str, str], Arrays] = {}
        self._changed: set[tuple[str, str]] = set()
        self._lock = threading.Lock()

    def put(self, task: str, what: str, arrays: Arrays) -> None:
        with self._lock:
            self._held[task, what] = arrays
            self._changed.add((task, what))

    def get(self, task: str, what: str) -> Arrays | None:
        with self._lock:
            if (task, what) not in self._held and self._folder:
                with (
                    suppress(OSError, ValueError, BadZipFile),
                    np.load(_path(self._folder, task, what)) as stored,
                ):
                    self._held[task, what] = list(stored.values())
            return self._held.get((task, what))

    @property
    def changed(self) -> bool:
        return bool(self._changed)

    def in_memory(self) -> dict[tuple[str, str], Arrays]:
        with self._lock:
            return dict(self._held)

    def save(self) -> None:
        with self._lock:
            if not self._folder:
                return
            for key in list(self._changed):
                np.savez(buffer := BytesIO(), *self._held[key])
                self._folder.mkdir(exist_ok=True)
                write_atomically(_path(self._folder, *key), buffer.getvalue(), private=True)
                self._changed.remove(key)
            keep_newest(self._folder.glob("*.npz"), self._kept)
            self._held = {}


def _path(folder: Path, task: str, what: str) -> Path:
    return folder / f"{sha256(task.encode()).hexdigest()[:32]}.{what}.{FORMAT_VERSION}.npz"
