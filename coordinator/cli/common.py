"""What the commands share: the open store, and kinds of argument."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from coordinator.home import Home
    from coordinator.store.store import Store

PATH = click.Path(path_type=Path)
LOSSES = ("cross_entropy", "binary_cross_entropy", "mse")
_UNITS = {1: "s sec second seconds", 60: "m min minute minutes", 3600: "h hour hours", 86_400: "d day days"}
_SECONDS = {word: seconds for seconds, words in _UNITS.items() for word in words.split()}


@contextmanager
def opened() -> Iterator[tuple["Home", "Store"]]:
    from coordinator.home import Home
    from coordinator.store.location import require_store
    from coordinator.store.store import Store

    home = Home()
    home.fleet()
    require_store(home.path)
    with Store(home.path) as store:
        yield home, store


class _Duration(click.ParamType[float]):
    name = "duration"

    def __init__(self, *, needs_unit: bool = False) -> None:
        self._needs_unit = needs_unit

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
        unit = match and _SECONDS.get(match[2] or ("" if self._needs_unit else "s"))
        if not match or not unit or (seconds := float(match[1]) * unit) > 3650 * _SECONDS["d"]:
            self.fail(f"{value!r} is not a time such as 90s, 30m, 12h or 7d, of at most ten years.")
        return seconds


class _Label(click.ParamType[str]):
    name = "label"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        label = str(value).strip()
        if not (0 < len(label) <= 64 and label.isprintable()):
            self.fail(f"{value!r} is not a label: use 1 to 64 printable characters.")
        return label


class Listed(click.ParamType[tuple[Any, ...]]):
    name = "a,b,..."

    def __init__(self, kind: Callable[[str], object]) -> None:
        self._kind = kind

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[Any, ...]:
        try:
            return tuple(self._kind(part.strip()) for part in str(value).strip("[]").split(","))
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers with commas between, such as 5,25,100.")


DURATION, LABEL = _Duration(), _Label()
LIFETIME = _Duration(needs_unit=True)
"""Whoever writes 90 here means days, and would lose what lapses after 90 seconds."""


database_option = click.option(
    "--database",
    metavar="URL",
    help="Keep the store in this empty PostgreSQL database, as postgresql://USER:PASSWORD@HOST/NAME.",
)


def labels_option(meaning: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--label", "labels", type=LABEL, multiple=True, help=f"{meaning} Repeat it for more.")


def show(facts: Any, render: Callable[[Any], str], *, as_json: bool) -> None:
    click.echo(json.dumps(facts, indent=2) if as_json else render(facts))
