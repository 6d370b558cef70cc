"""Takes the time of day out of a whole block of dates at once. What is left repeats, and is parsed once."""

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
Flags = NDArray[np.bool_]

_MARGIN = "\0" * 16
_FRACTION_DIGITS = 9


def without_clocks(cells: list[str]) -> tuple[list[str], NDArray[np.float64]]:
    """Each cell with its clock turned back, and by how many seconds. One with no clear clock stays as it is.

    "3/14/2025 3:30:15 PM" becomes "3/14/2025 0:00:00 PM". Hours go back only as far as 0, 12 or 13, which
    leaves the meaning of AM and PM as it was.
    """
    seconds, text = np.zeros(len(cells)), _Text(cells)
    if not text.keeps_cells_apart:
        return cells, seconds
    rows, colons = text.first_colons()
    has_tens = text.is_digit(colons - 2)
    hours = np.where(has_tens, text.pair(colons - 2), text.digit(colons - 1))
    clear = text.is_among(colons - 2 - has_tens, b" Tt") & text.is_digit(colons - 1) & (hours < 24)
    clear &= text.is_below_sixty(colons + 1)
    rows, colons, hours, has_tens = rows[clear], colons[clear], hours[clear], has_tens[clear]
    earliest = np.where(hours < 12, 0, np.minimum(hours, 13))
    text.write(colons - 1, earliest % 10)
    text.write(colons[has_tens] - 2, earliest[has_tens] // 10)
    seconds[rows] = 3600 * (hours - earliest) + 60 * text.take_pair(colons + 1)
    going = text.is_among(colons + 3, b":") & text.is_below_sixty(colons + 4)
    seconds[rows[going]] += text.take_pair(colons[going] + 4)
    going &= text.is_among(colons + 6, b".,")
    for place in range(1, _FRACTION_DIGITS + 1):
        rows, colons = rows[going], colons[going]
        going = text.is_digit(colons + 6 + place)
        seconds[rows[going]] += text.take(colons[going] + 6 + place) / 10**place
    return text.cells(), seconds


class _Text:
    """Cells end to end, as bytes that can be looked at and changed in many places at once."""

    def __init__(self, cells: list[str]) -> None:
        self._bytes = np.frombuffer(bytearray("\0".join([_MARGIN, *cells, _MARGIN]).encode()), np.uint8)
        self._ends = np.flatnonzero(self._bytes == 0)[len(_MARGIN) + 1 : -len(_MARGIN)]
        self.keeps_cells_apart = len(self._ends) == len(cells)

    def cells(self) -> list[str]:
        return self._bytes[len(_MARGIN) + 1 : self._ends[-1]].tobytes().decode().split("\0")

    def first_colons(self) -> tuple[Places, Places]:
        """The cells that have a colon, and where their first is."""
        colons = np.flatnonzero(self._bytes == ord(":"))
        rows = np.searchsorted(self._ends, colons)
        is_first = np.diff(rows, prepend=-1) > 0
        return rows[is_first], colons[is_first]

    def digit(self, places: Places) -> Places:
        """Any other character gives 10 or more."""
        return (self._bytes[places] - np.uint8(ord("0"))).astype(np.intp)

    def pair(self, places: Places) -> Places:
        return 10 * self.digit(places) + self.digit(places + 1)

    def is_digit(self, places: Places) -> Flags:
        return self.digit(places) < 10

    def is_below_sixty(self, places: Places) -> Flags:
        return (self.digit(places) < 6) & self.is_digit(places + 1)

    def is_among(self, places: Places, characters: bytes) -> Flags:
        return np.isin(self._bytes[places], list(characters), kind="sort")

    def write(self, places: Places, digits: Places | int) -> None:
        self._bytes[places] = digits + ord("0")

    def take(self, places: Places) -> Places:
        """It leaves zeros."""
        digits = self.digit(places)
        self.write(places, 0)
        return digits

    def take_pair(self, places: Places) -> Places:
        return 10 * self.take(places) + self.take(places + 1)
