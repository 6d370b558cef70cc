"""One cell's text to a number, as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_BLANKS = ("", "?", "-", "--", "\u2013", "\u2014", "na", "n/a", "nan", "null", "none")
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
MISSING_WORDS = frozenset(_BLANKS + _SPREADSHEET_ERRORS)
_NAMED = dict.fromkeys(MISSING_WORDS, math.nan) | {"true": 1.0, "false": 0.0}
_NAMED |= {sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2019": "'"})


def _pattern(mark: str, separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{separator} '])(?:\d{{2,3}}(?P=gap))*\d{{3}}"
    return re.compile(rf"[+-]?(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number. NaN stands for missing."""
    text = cell.strip().lower()
    if not text.isascii() and not re.search("[\u00b2\u00b3\u00b9\u2070-\u209f]", text):  # 10² is not 102.
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if text in _NAMED:
        return dict.fromkeys(_PATTERNS, _NAMED[text])
    return {
        mark: float((text.replace(match["gap"], "") if match["gap"] else text).replace(mark, "."))
        for mark, pattern in _PATTERNS.items()
        if (match := pattern.fullmatch(text))
    }


def is_number(cell: str) -> bool:
    return bool(readings(cell))


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that these cells prove: 1,5 and 1.234,5 prove a comma, and 1,234 proves nothing."""
    candidates = {cell for cell in cells if "." in cell or "," in cell}
    return {mark for found in map(readings, candidates) if len(found) == 1 for mark in found}
