"""Which rows a query takes: conditions such as "age >= 40", and the ends of a time window."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

from edge_agent.core import records, settings
from edge_agent.core.errors import EdgefedError
from edge_agent.core.queries.rows import OTHER, Column, Rows
from edge_agent.core.settings import require

Moment = NewType("Moment", str)
"""An ISO date or time. TOML's own dates become this text, so that a query can travel."""

_ORDERINGS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_CONDITION = re.compile(rf"({_QUOTED}\s*|[^<>=!]+?)(<=|>=|==|!=|<|>|=)([^<>=].*)")
_MEMBERSHIP = re.compile(rf"(?i)({_QUOTED}|.+?) +(not in|in) (.+)")
_CHOICE = re.compile(rf"\s*({_QUOTED}|[^,]*?)\s*,")
_SEVERAL = re.compile(r"(?i) or |\||\D,|,\D|,.*,")
_MAX_CONDITION_LENGTH = 1000
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Filter:
    """A missing cell passes no filter."""

    column: Column
    operator: str
    limit: float = 0.0

    def passes(self, rows: Rows) -> NDArray[np.bool_]:
        values = rows.columns[self.column]
        if self.operator in _ORDERINGS:
            return np.asarray(np.isfinite(values) & _ORDERINGS[self.operator](values, self.limit))
        return np.asarray(values == OTHER if self.operator in ("!=", "not in") else values >= 0)


def parse_filter(text: str) -> Filter:
    require(
        len(text) <= _MAX_CONDITION_LENGTH, "A condition in `where` is over 1,000 characters. Shorten it."
    )
    match = _CONDITION.fullmatch(text.strip()) or _MEMBERSHIP.fullmatch(text.strip())
    if not match:
        raise EdgefedError(
            f'`where` can\'t hold {text!r:.60}. Write conditions such as "age >= 40", "sex = f" or '
            '"city in Oslo, Lima".'
        )
    name, operator, value = map(str.strip, match.groups())
    name, operator = _unquoted(name), operator.lower()
    require(
        bool(re.fullmatch(_QUOTED, value)) or not re.search(r"(?i)( and | or |&&|\|\|).*([<>=]| in )", value),
        f"`where` holds two conditions in {text!r:.60}. List them apart, and all must hold.",
    )
    if operator in _ORDERINGS:
        return Filter(Column(name, "number"), operator, _limit(value, text))
    inner = value[1:-1] if value[:1] + value[-1:] in ("()", "[]") else value
    listed = _CHOICE.findall(f"{inner},") if operator.endswith("in") else [value]
    require(
        all(re.fullmatch(_QUOTED, each) or not _SEVERAL.search(each) for each in listed),
        f'`where` seems to list values in {text!r:.60}. Write "city in Oslo, Lima", or quote a single value.',
    )
    choices = tuple(map(_unquoted, listed))
    require(all(choices), f"`where` has an empty value in {text!r:.60}. Write one, or remove the condition.")
    return Filter(Column(name, "category", choices), operator)


def _unquoted(text: str) -> str:
    return text[1:-1] if text[:1] + text[-1:] in ("''", '""') else text


def _limit(value: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(limit := float(value)):
            return limit
    raise EdgefedError(
        f"`where` needs a plain number, such as 1500.5, in {text!r:.60}. "
        "For dates, use `time_column` with `since` and `until`."
    )


def epoch_seconds(moment: datetime) -> float:
    """A time that names no zone is UTC, so that every device draws the same line."""
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


def parse_moment(text: str, key: str) -> float:
    try:
        return epoch_seconds(datetime.fromisoformat(text))
    except ValueError:
        raise EdgefedError(
            f"`{key}` can't be {text!r:.40}. Put the year first: 2025-03-31 or 2025-03-31T08:00:00+01:00."
        ) from None


def _structure_moment(value: Any, _: object) -> str:
    require(isinstance(value, str | date), f"must be a date such as 2025-03-31, not {value!r:.40}")
    return str(value)


for _converter in (records.converter, settings.converter):
    _converter.register_structure_hook(Moment, _structure_moment)
