"""What most commands start with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from coordinator.home import Home
    from coordinator.store.store import Store

PATH = click.Path(path_type=Path)


@contextmanager
def opened() -> Iterator[tuple["Home", "Store"]]:
    from coordinator.home import Home
    from coordinator.store.store import Store

    home = Home()
    home.fleet()
    with Store(home.path) as store:
        yield home, store
