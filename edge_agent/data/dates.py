"""One cell's text to a time, as people and spreadsheets write them. Day and month are never guessed."""

import re
import time
import unicodedata
from contextlib import suppress
from datetime import datetime

from edge_agent.core.queries.filters import epoch_seconds
from edge_agent.core.queries.query import DateOrder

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
        with suppress(ValueError):
            return dict.fromkeys(_ORDERS, unix_seconds(text))
    clock = _CLOCK.search(text)
    day = _WEEKDAY.sub("", text[: clock.start()] if clock else text).removesuffix(" at").rstrip(",")
    found = {}
    for order in _ORDERS:
        with suppress(ValueError):
            found[order] = epoch_seconds(datetime.fromisoformat(_iso_day(day, order) + _iso_clock(clock)))
    return found


def unix_seconds(text: str) -> float:
    """From seconds or milliseconds. Raises ValueError for what is more likely 14 March: 202503141530."""
    number = float(text)
    seconds = number / 1000 if number >= 1e11 else number
    if not _UNIX.fullmatch(text) or (_RUN_TOGETHER.fullmatch(text) and not _is_recent(seconds)):
        raise ValueError(text)
    return seconds


def _is_recent(seconds: float) -> bool:
    return 1e9 < seconds < time.time() + 86_400


def split_clock(cell: str) -> tuple[str, str]:
    """The day, and the time of day if a space sets it off. A log has few different ones of either."""
    space = cell.rfind(" ", 0, cell.find(":") + 1)
    return (cell, "") if space < 0 else (cell[:space], cell[space + 1 :])


def clock_seconds(text: str) -> float:
    """From midnight UTC. Raises ValueError unless all of it is a time of day."""
    if text[-1].isdecimal() and text[2:3] == ":":  # Such as 15:30:00.123, which seldom repeats.
        return epoch_seconds(datetime.fromisoformat(f"1970-01-01T{text}"))
    if not (clock := _CLOCK.fullmatch(f" {text.lower()}")):
        raise ValueError(text)
    return epoch_seconds(datetime.fromisoformat(f"1970-01-01{_iso_clock(clock)}"))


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
