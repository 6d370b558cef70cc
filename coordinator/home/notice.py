"""A line that `serve` leaves for `status`."""

import os
from contextlib import suppress
from pathlib import Path

_BYTES = 1024


class Notice:
    """It keeps its size and is written in place, so that it can still be written on a full disk."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> str | None:
        with suppress(FileNotFoundError):
            return self._path.read_bytes().decode(errors="ignore").strip() or None
        return None

    def write(self, text: str | None) -> None:
        if self._path.exists() and text == self.read():
            return
        with (
            suppress(OSError),
            open(
                self._path, "wb", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC, 0o600)
            ) as file,
        ):
            file.write((text or "").encode().ljust(_BYTES)[:_BYTES])
