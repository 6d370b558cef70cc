"""Where simulated devices get their data: each from its folder, or from a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from numpy.typing import ArrayLike

from edge_agent.core.settings import require
from edge_agent.data import Datasets

MAX_DEVICES = 10**12


@dataclass(frozen=True)
class Folders:
    paths: Sequence[Path]

    @property
    def devices(self) -> int:
        return len(self.paths)

    def require_reachable(self) -> None:
        require(
            self.paths[-1].is_dir(),
            f"A worker can't see {self.paths[-1].parent}. Put the data at that path on every machine.",
        )

    def folder(self, index: int) -> Path:
        return self.paths[index]

    def datasets(self, index: int, name: str) -> Datasets:
        return Datasets(self.paths[index])


@dataclass(frozen=True)
class Population:
    """Devices numbered from 0, whose data is built only when they are drawn for a round.

    `build(number)` returns that device's `x` and `y`. It must give the same rows each time.
    """

    devices: int
    build: Callable[[int], tuple[ArrayLike, ArrayLike]]

    def __post_init__(self) -> None:
        require(
            isinstance(self.devices, int) and 1 <= self.devices <= MAX_DEVICES,
            f"A population has a whole number of devices from 1 to {MAX_DEVICES:,}, not {self.devices!r}.",
        )
        require(callable(self.build), "A population needs a function from a device's number to its x and y.")

    def require_reachable(self) -> None:
        """The function travels with it."""

    def folder(self, index: int) -> Path:
        """It gives the device its name, and doesn't exist."""
        return Path(f"/nonexistent/device-{index}")

    def datasets(self, index: int, name: str) -> Datasets:
        return Datasets(self.folder(index), {name: partial(self.build, index)})
