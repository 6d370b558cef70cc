"""What a query reads: blocks of rows, with each column in the form that it asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from edge_agent.core.data_spec import ClassName

OTHER = -1.0


@dataclass(frozen=True)
class Column:
    """`text` is an array of `str` objects, empty where missing. The rest are floats, NaN where missing.

    A `time` is in seconds since 1970, and a `category` is a place in `categories`, or `OTHER`.
    """

    name: str
    form: Literal["number", "category", "text", "time"]
    categories: tuple[ClassName, ...] = ()


@dataclass(frozen=True)
class Rows:
    count: int
    columns: Mapping[Column, NDArray[Any]]
