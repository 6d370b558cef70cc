"""Spares a device from parsing an unchanged file every round, without making the idle agent large."""

import tempfile
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_agent.data.rows import Array, Rows

MAX_RESIDENT_BYTES = 4 << 20


class LastRead:
    """Keeps the last rows read: in memory if they are few, else in a nameless file in `spill_folder`."""

    def __init__(self) -> None:
        self._last: tuple[Hashable, Callable[[], Rows] | None] = (None, None)

    def get(self, key: Hashable, read: Callable[[], Rows], *, spill_folder: Path | None) -> Rows:
        last_key, recall = self._last
        if key == last_key and recall:
            return recall()
        self._last = (key, None)
        rows = read()
        rows.x.flags.writeable = rows.y.flags.writeable = False
        if rows.x.nbytes + rows.y.nbytes <= MAX_RESIDENT_BYTES:
            self._last = (key, lambda: rows)
        elif spill_folder and key == last_key:  # A log that changes every round must not wear the SD card.
            with suppress(OSError):  # On a full or read-only disk, the file is parsed again.
                self._last = (key, _Spilled(rows, spill_folder).map)
        return rows


class _Spilled:
    def __init__(self, rows: Rows, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._layouts = []
        for array in (rows.x, rows.y):
            self._layouts.append((array.dtype, self._file.tell(), array.shape))
            array.tofile(self._file)
        self._rest = replace(rows, x=np.empty(0), y=np.empty(0))

    def map(self) -> Rows:
        x, y = (self._map_array(index) for index in range(2))
        return replace(self._rest, x=x, y=y)

    def _map_array(self, index: int) -> Array:
        dtype, offset, shape = self._layouts[index]
        return np.asarray(np.memmap(self._file, dtype, "r", offset, shape))
