"""One cell's text to a time, as people and spreadsheets write them. Day and month are never guessed."""

import re
import time
import unicodedata
from contextlib import suppress
from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.core.queries.filters import epoch_seconds
from edge_agent.core.queries.query import DateOrder

MILLISECONDS_FROM = 1e11

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: month for month, name in enumerate(_NAMES.split(), 1) for end in (3, 4, 9)}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_CLOCK = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d{1,2}):(?P<rest>\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?$"
)
_DAY = re.compile(r"(\d+|[a-z]+)[-/., ]+(\d+|[a-z]+)[-/., ]+(\d+)\.?")
_UNIX = re.compile(r"\d{9,10}(\.\d+)?|\d{12,13}")
_RUN_TOGETHER = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d([0-5]\d)?")
_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")


def time_readings(cell: str) -> dict[DateOrder, float]:
    """The cell's seconds since 1970, under each order of day and month that makes it a date."""
    text = " ".join(unicodedata.normalize("NFKC", cell).lower().split())
    if _UNIX.fullmatch(text):
        seconds = float(text) / (1000 if float(text) >= MILLISECONDS_FROM else 1)
        # 202503141530 is more likely 14 March.
        is_doubtful = _RUN_TOGETHER.fullmatch(text) and not is_recent(seconds)
        return {} if is_doubtful else dict.fromkeys(_ORDERS, seconds)
    clock = _CLOCK.search(text)
    day = _WEEKDAY.sub("", text[: clock.start()] if clock else text).removesuffix(" at").rstrip(",")
    found = {}
    for order in _ORDERS:
        with suppress(ValueError):
            found[order] = epoch_seconds(datetime.fromisoformat(_iso_day(day, order) + _iso_clock(clock)))
    return found


def is_recent(seconds: ArrayLike) -> bool:
    """Whether none is before September 2001 or after tomorrow."""
    return not (np.less_equal(seconds, 1e9) | np.greater(seconds, time.time() + 86_400)).any()


def has_short_year(cell: str) -> bool:
    """Such as 13/02/24, which could also start with its year, and so proves no order."""
    return bool(re.match(r"\s*\d\d?[-/. ]+\d\d?[-/. ]+\d\d(?!\d)", cell))


def _iso_day(text: str, order: DateOrder) -> str:
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b( of)?", "", text)
    match = _DAY.fullmatch(text) or re.fullmatch(r"(\d{4})(\d\d)(\d\d)", text)
    if not match:
        raise ValueError(text)
    day, month, year = match.groups()
    if len(day) == 4 and day.isdigit():
        day, year = year, day
    elif day in _MONTHS or (order == "month_first" and month not in _MONTHS):
        day, month = month, day
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # As POSIX has it.
    return f"{year}-{_MONTHS.get(month) or int(month):02}-{int(day):02}"


def _iso_clock(clock: re.Match[str] | None) -> str:
    if clock is None:
        return ""
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    return f"T{hour:02}:{clock['rest']}{clock['zone'] or ''}"
