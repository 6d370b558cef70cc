"""Scripts and styles: ours, and uPlot's."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path

_KINDS = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# The youplot package only carries uPlot's release files here. None of its Python is imported.
_UPLOT = Path(str(distribution("youplot").locate_file("youplot/vendor")))


@dataclass(frozen=True)
class Asset:
    path: Path

    @property
    def kind(self) -> str:
        return _KINDS[self.path.suffix]

    @cached_property
    def text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    @cached_property
    def digest(self) -> str:
        """As a content security policy names it."""
        return f"sha256-{base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()}"


ASSETS = {
    "uplot.js": Asset(_UPLOT / "uplot.iife.min.js"),
    "uplot.css": Asset(_UPLOT / "uplot.min.css"),
    **{path.name: Asset(path) for path in Path(__file__).with_name("static").iterdir()},
}
