"""Deals one dataset's file to a folder for each device."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from coordinator.simulation import dealing
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require, suggest
from edge_agent.data.table import Table

Scheme = Literal["iid", "shards", "dirichlet", "quantity", "column"]
Rows = NDArray[np.intp]

_SHORT_CELL = 40


class Source(Protocol):
    suffix: str

    def __len__(self) -> int: ...

    def column(self, name: str) -> NDArray[Any]: ...

    def write(self, rows: Rows, path: Path) -> None: ...


class Arrays:
    suffix = ".npz"

    def __init__(self, arrays: Mapping[str, NDArray[Any]], origin: str) -> None:
        shapes = {name: array.shape for name, array in arrays.items()}
        require(
            len({shape[:1] for shape in shapes.values()}) == 1 and all(shapes.values()),
            f"{origin} holds {shapes}. Give every array a row for each example.",
        )
        self._arrays, self._origin = arrays, origin

    def __len__(self) -> int:
        return len(next(iter(self._arrays.values())))

    def column(self, name: str) -> NDArray[Any]:
        require(name in self._arrays, f"{self._origin} has no array {name!r}. {suggest(name, self._arrays)}")
        array = self._arrays[name]
        require(
            array.size == len(array),
            f"{self._origin}: {name!r} has the shape {array.shape}. Name an array of one value a row.",
        )
        return array.ravel()

    def write(self, rows: Rows, path: Path) -> None:
        hand: dict[str, Any] = {name: array[rows] for name, array in self._arrays.items()}
        np.savez(path, **hand)


class Cells:
    """A table as a device would read it: without titles, totals or blank lines."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.suffix = path.suffix.lower()
        self._table = Table(path, wanted=wanted)
        cells = chain.from_iterable(block.cells for block in self._table.blocks())
        # With a list for each row, the garbage collector would take most of the time.
        self._rows = np.fromiter(cells, object).reshape(-1, len(self._table.layout.names) or 1)

    def __len__(self) -> int:
        return len(self._rows)

    def column(self, name: str) -> NDArray[Any]:
        position = self._table.position(name)
        cells = np.fromiter(map(str.strip, self._rows[:, position]), object)
        try:
            numbers = cells.astype(np.float64)  # So that 10 sorts after 9.
        except ValueError:
            return cells.astype(str) if max(map(len, cells)) <= _SHORT_CELL else cells  # It sorts faster.
        return numbers if len(np.unique(numbers)) == len(set(cells)) else cells

    def write(self, rows: Rows, path: Path) -> None:
        layout = self._table.layout
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=layout.delimiter)
            if any(layout.names):
                writer.writerow(layout.names)
            writer.writerows(map(np.ndarray.tolist, self._rows[rows]))


@dataclass(frozen=True, kw_only=True)
class Deal:
    by: Scheme = "iid"
    devices: int | None = None
    """Left out with "column", each value gets a device."""
    column: str = "y"
    """The label for "shards" and "dirichlet", and the owner for "column"."""
    shards: int = 2
    alpha: float = 0.5
    seed: int = 0

    @property
    def reads_column(self) -> bool:
        return self.by not in ("iid", "quantity")

    def hands(self, source: Source) -> dict[str, Rows]:
        """By the name of each device's folder."""
        require(len(source) > 0, "The dataset has no rows. Add some.")
        if self.by == "column" and not self.devices:
            values = source.column(self.column)
            hands = dealing.by_value(values)
            names = zip(device_names(len(hands)), (_slug(values[hand[0]]) for hand in hands), strict=True)
            return dict(zip(("-".join(filter(None, name)) for name in names), hands, strict=True))
        if not self.devices:
            raise EdgefedError("Say how many devices to deal to, with --devices.")
        hands = self._deal(source, self.devices, np.random.default_rng(self.seed))
        return dict(zip(device_names(self.devices), hands, strict=True))

    def _deal(self, source: Source, devices: int, random: np.random.Generator) -> dealing.Hands:
        match self.by:
            case "iid":
                return dealing.iid(len(source), devices, random)
            case "quantity":
                return dealing.quantity(len(source), devices, random, alpha=self.alpha)
            case "shards":
                return dealing.shards(source.column(self.column), devices, random, each=self.shards)
            case "dirichlet":
                return dealing.dirichlet(source.column(self.column), devices, random, alpha=self.alpha)
            case "column":
                return dealing.by_values(source.column(self.column), devices, random)


def partition(path: Path, out: Path, deal: Deal, *, name: str | None = None) -> dict[str, int]:
    """Returns how many rows each device got."""
    require(
        out.resolve() != path.resolve().parent.parent,
        f"{path} is in one of the folders of {out}, where it could be overwritten. Choose another --out.",
    )
    return write_hands(_read(path, deal), out, deal, name=name or path.stem)


def write_hands(source: Source, out: Path, deal: Deal, *, name: str) -> dict[str, int]:
    """Rows keep their order, which a time series needs."""
    require(
        name == Path(name).name and name[0] != ".", f"{name!r} can't name a dataset. Give a plain --name."
    )
    hands, file_name = deal.hands(source), name + source.suffix
    others = sorted(folder.name for folder in out.glob("[!._]*/") if folder.name not in hands)
    if others:
        raise EdgefedError(f"{out} holds {others[0]}, which is not in this deal. Choose an empty folder.")
    try:
        for device, rows in hands.items():
            (out / device).mkdir(parents=True, exist_ok=True)
            source.write(np.sort(rows), out / device / file_name)
    except OSError as error:
        raise EdgefedError(f"Can't write in {out}: {error.strerror}. Choose another --out.") from error
    return {device: len(rows) for device, rows in hands.items()}


def device_names(count: int) -> list[str]:
    width = max(3, len(str(count - 1)))
    return [f"device-{index:0{width}}" for index in range(count)]


def _read(path: Path, deal: Deal) -> Source:
    require(path.is_file(), f"{path} is not a file. Give an .npz, .csv or .tsv dataset.")
    if path.suffix.lower() in (".csv", ".tsv"):
        return Cells(path, [deal.column] if deal.reads_column else [])
    require(path.suffix.lower() == ".npz", f"{path} is of an unknown kind. Give an .npz, .csv or .tsv file.")
    try:
        with path.open("rb") as file, np.load(file) as archive:
            arrays = {name: np.asarray(array) for name, array in archive.items()}
    except Exception as error:  # Damage surfaces from zipfile, zlib and numpy alike.
        raise EdgefedError(
            f"{path} can't be read: {error!s:.200}. Save plain arrays with numpy.savez(path, x=x, y=y)."
        ) from error
    return Arrays(arrays, str(path))


def _slug(value: object) -> str:
    return re.sub(r"[^\w]+", "-", str(value).removesuffix(".0"))[:40].strip("-")
