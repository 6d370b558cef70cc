"""What every source is read into, before a task selects its examples."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Rows:
    """Equally many rows of features and of labels. NaN stands for a missing value."""

    source: str
    x: Array
    y: Array
    worst_gap: str | None = None
    """For a table with empty cells: where the column with the most has its first."""
