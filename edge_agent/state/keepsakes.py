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
KEPT = 16

Arrays = list[NDArray[Any]]


class Keepsakes:
    """They stay in memory while rounds follow each other, which spares the SD card. Any can be lost."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._unsaved: dict[tuple[str, str], Arrays] = {}
        self._lock = threading.Lock()

    def put(self, task: str, what: str, arrays: Arrays) -> None:
        with self._lock:
            self._unsaved[task, what] = arrays

    def get(self, task: str, what: str) -> Arrays | None:
        with self._lock:
            if (task, what) not in self._unsaved and self._folder:
                with (
                    suppress(OSError, ValueError, BadZipFile),
                    np.load(_path(self._folder, task, what)) as stored,
                ):
                    self._unsaved[task, what] = list(stored.values())
            return self._unsaved.get((task, what))

    def save(self) -> None:
        with self._lock:
            while self._folder and self._unsaved:
                key, arrays = self._unsaved.popitem()
                np.savez(buffer := BytesIO(), *arrays)
                self._folder.mkdir(exist_ok=True)
                write_atomically(_path(self._folder, *key), buffer.getvalue())
                keep_newest(self._folder.glob("*.npz"), KEPT)


def _path(folder: Path, task: str, what: str) -> Path:
    return folder / f"{sha256(task.encode()).hexdigest()[:32]}.{what}.{FORMAT_VERSION}.npz"
