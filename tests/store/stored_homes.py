"""Each version of edgefed leaves an archive: the homes of a small fleet, and its backup."""

import re
from pathlib import Path

from coordinator.store.schema import VERSIONS
from edge_agent import __version__

ARCHIVES = Path(__file__).parent / "homes"
CURRENT = ARCHIVES / f"{__version__}.tar.xz"
_ROOT = Path(__file__).parents[2]


def current_formats():
    sources = sorted(
        path for package in ("coordinator", "edge_agent") for path in (_ROOT / package).rglob("*.py")
    )
    return {"tables": VERSIONS[-1]} | {
        path.relative_to(_ROOT).as_posix(): found[1]
        for path in sources
        if (found := re.search(r"^FORMAT_VERSION = (\d+)", path.read_text(), re.MULTILINE))
    }
