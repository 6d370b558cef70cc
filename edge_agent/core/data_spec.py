"""The `[data]` table of a task: which local dataset to use, and how its rows become examples."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from edge_agent.core import records, settings
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require, suggest

ClassName = str | int
Missing = Literal["skip"] | float | tuple[float, ...] | dict[str, float] | None

MAX_NAME_LENGTH = 100
MAX_WINDOW = 1_000_000
_FLOAT32_MAX = 3.4e38
_FLOAT32_TINY = 1.2e-38


def fold(name: object) -> str:
    """What two spellings of a column or class share, whatever their letter case and spacing."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(re.sub("[\u200b\ufeff]", "", text).replace("_", " ").split())


@dataclass(frozen=True)
class DataSpec:
    """Devices feed raw features: `mean` and `scale` are for the compiler to fold into the model."""

    name: str
    features: tuple[str, ...] = ()
    label: str | None = None
    classes: tuple[ClassName, ...] = ()
    columns: tuple[str, ...] = ()
    missing: Missing = field(default=None, hash=False)
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    window: int | None = None
    stride: int | None = None
    holdout: float = 0.0

    def __post_init__(self) -> None:
        self._check_name()
        self._check_columns()
        self._check_missing()
        self._check_standardisation()
        self._check_selection()

    @property
    def example_shape(self) -> tuple[int, ...] | None:
        """None if only a device can know. A model may also take windows transposed: see `fits`."""
        if not self.features:
            return None
        return (self.window, len(self.features)) if self.window else (len(self.features),)

    def fits(self, input_shape: tuple[int, ...]) -> bool:
        """False if no device could feed a model that takes examples of this shape."""
        shape = self.example_shape
        return shape is None or reshapes(shape, input_shape) or reshapes(shape[::-1], input_shape)

    @property
    def fill_values(self) -> tuple[float, ...]:
        """One for each feature, or one for all. NaN where a gap costs the row."""
        if isinstance(self.missing, dict):
            return tuple(self.missing.get(feature, math.nan) for feature in self.features)
        if isinstance(self.missing, tuple):
            return self.missing
        return (math.nan,) if self.missing is None or self.missing == "skip" else (self.missing,)

    def _check_name(self) -> None:
        require(
            0 < len(self.name) <= MAX_NAME_LENGTH
            and self.name.isprintable()
            and not re.search(r"^\.|[/\\:]", self.name),
            f'`name` must be a dataset\'s name of 1 to {MAX_NAME_LENGTH} characters, such as "heart", '
            f"and never a path. It is {self.name!r:.60}.",
        )
        stem, _, suffix = self.name.rpartition(".")
        require(
            not stem or suffix.lower() not in ("csv", "tsv", "npy", "npz"),
            f'`name` takes no file extension. Write name = "{stem}".',
        )

    def _check_columns(self) -> None:
        require(
            bool(self.features) == (self.label is not None),
            "`features` and `label` go together. Give both for a table, or neither for arrays.",
        )
        used = () if self.label is None else (*self.features, self.label)
        require_distinct(used, "`features` and `label`")
        require_distinct(self.columns, "`columns`")
        require_distinct(self.classes, "`classes`")
        require(len(self.classes) != 1, "`classes` must list every class, so at least two.")
        known = {fold(column) for column in self.columns}
        for name in used:
            if known and fold(name) not in known:
                raise EdgefedError(f"{name!r} is not among `columns`. {suggest(name, self.columns)}")

    def _check_missing(self) -> None:
        if isinstance(self.missing, dict):
            for name in sorted(self.missing.keys() - set(self.features)):
                cure = suggest(name, self.features) if self.features else "List `features`."
                raise EdgefedError(f"`missing` fills {name!r}, which is not among `features`. {cure}")
            self._check_numbers("missing", self.missing.values())
        elif self.missing not in (None, "skip"):
            require(bool(self.fill_values), "`missing` is an empty list. Give a number for each feature.")
            self._check_numbers("missing", self.fill_values)
        if isinstance(self.missing, tuple):
            self._check_length("missing", self.missing)

    def _check_standardisation(self) -> None:
        for key, values in (("mean", self.mean), ("scale", self.scale)):
            self._check_numbers(key, values)
            self._check_length(key, values)
        require(
            not self.mean or not self.scale or len(self.mean) == len(self.scale),
            f"`mean` has {len(self.mean)} numbers and `scale` {len(self.scale)}. Give one each per feature.",
        )
        require(
            all(abs(value) > _FLOAT32_TINY for value in self.scale),
            "`scale` divides, so it can't hold 0. Use 1 for a feature that never varies.",
        )

    def _check_selection(self) -> None:
        for key, rows in (("window", self.window), ("stride", self.stride)):
            require(
                rows is None or 1 <= rows <= MAX_WINDOW,
                f"`{key}` must be from 1 to {MAX_WINDOW:,} rows, not {rows}.",
            )
        require(self.stride is None or self.window is not None, "`stride` needs `window`. Add it.")
        require(
            0 <= self.holdout < 1,
            f"`holdout` is a share from 0 to below 1, such as 0.2 for a fifth, not {self.holdout}.",
        )

    def _check_length(self, key: str, values: tuple[float, ...]) -> None:
        require(
            not values or not self.features or len(values) == len(self.features),
            f"`{key}` has {len(values)} numbers for {len(self.features)} features. "
            "Give one for each, in the order of `features`.",
        )

    @staticmethod
    def _check_numbers(key: str, values: Iterable[float]) -> None:
        for value in values:
            require(abs(value) < _FLOAT32_MAX, f"`{key}` must hold finite float32 numbers, not {value}.")


def reshapes(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `shape` becomes `target` with no doubt about the axes.

    Anything flattens, and a flat row may become a square. For 3 x 50, nothing says that it wasn't 50 x 3.
    """
    have, need = ([size for size in sizes if size != 1] for sizes in (shape, target))
    flattens, squares = len(need) == 1, len(have) == 1 and len(set(need)) == 1
    return math.prod(shape) == math.prod(target) and (have == need or flattens or squares)


def require_distinct(names: Iterable[object], keys: str) -> None:
    seen: set[str] = set()
    for name in names:
        require(bool(fold(name)), f"{keys} can't hold an empty name.")
        require(fold(name) not in seen, f"{name!r} is in {keys} twice, letter case aside. Keep one.")
        seen.add(fold(name))


def _structure_class_name(value: Any, _: object) -> Any:
    require(type(value) in (str, int), f"must hold text or whole numbers, not {value!r:.40}")
    return value


def _structure_missing(value: Any, _: object) -> Any:
    if value is None or value == "skip":
        return value
    require(
        type(value) in (int, float, list, dict),
        f'must be "skip", a number, a list of numbers or a table such as {{age = 54}}, not {value!r:.40}',
    )
    kinds: dict[type, Any] = {list: tuple[float, ...], dict: dict[str, float]}
    return records.converter.structure(value, kinds.get(type(value), float))


for _converter in (records.converter, settings.converter):
    _converter.register_structure_hook(ClassName, _structure_class_name)
    _converter.register_structure_hook(Missing, _structure_missing)
