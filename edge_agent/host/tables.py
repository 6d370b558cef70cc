"""Plain tables, sizes and times for a terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from edge_agent.host.command import printable

TIME_UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def size(count: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    for unit, length in TIME_UNITS.items():
        if seconds >= length:
            return f"{round(seconds / length, 1 if seconds < 10 * length else None):,g} {unit}"
    return f"{seconds * 1000:.0f} ms"


def local_time(timestamp: float | None) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}" if timestamp else "never"
