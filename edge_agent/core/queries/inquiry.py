"""The coordinator's side of one query: its stages in turn, and then its result."""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from edge_agent.core.errors import BadSum
from edge_agent.core.queries.findings import Total
from edge_agent.core.queries.kind import NOISE_SURPLUS, Integers, Totals
from edge_agent.core.queries.query import Query
from edge_agent.core.queries.question import Question
from edge_agent.core.settings import require

_UNREADABLE = (
    "About {:,} of the devices couldn't read their data, and count for nothing. "
    "The log of such a device names the line and the cure."
)
_CLEAR_DEVIATIONS = 3.5


class Inquiry:
    """Deterministic, so that giving it stored totals again restores it."""

    def __init__(self, query: Query, *, noised: bool, asked_at: float, seed: bytes) -> None:
        # A subclass's further keys are no business of the devices.
        plain = Query(**{name: getattr(query, name) for name in Query.__dataclass_fields__})
        self._last = Question(query=plain, noised=noised, asked_at=float(asked_at), seed=seed)
        self._totals: Totals | None = None
        self._devices = self._unreadable = 0
        self.stages = self._last.kind.stages

    @property
    def question(self) -> Question | None:
        return self._last if self._totals is None else None

    def conclude(self, totals: Mapping[str, Integers], deviations: Mapping[str, float], devices: int) -> None:
        """Ends the stage. `deviations` are those of the noise in each segment's integers."""
        require(self._totals is None, "This query has had its last stage.")
        kind, measures = self._last.kind, self._last.measures
        if {name: len(total) for name, total in totals.items()} != {n: m.size for n, m in measures.items()}:
            raise BadSum("The totals don't have the segments that the question asked for.")
        summed = {name: Total(totals[name], kind.bound.scale, float(deviations[name])) for name in measures}
        self._devices = devices
        if name := self._last.unreadable_segment:
            self._unreadable = _unreadable_devices(summed[name], kind.bound.limit)
            summed[name] = replace(summed[name], integers=summed[name].integers[:-1])
        following = kind.advance(summed)
        if isinstance(following, Question):
            self._last = following
        else:
            self._totals = summed

    def result(self) -> dict[str, Any]:
        """`figures` has the same form for every kind. The kind's own keys are under `groups`, if any."""
        assert self._totals is not None, "the query has stages left"
        question, query = self._last, self._last.query
        names: list[str | None] = [str(name) for name in query.groups] or [None]
        findings = {name: question.kind.conclude(self._totals, group) for group, name in enumerate(names)}
        named = {name: finding.named for name, finding in findings.items()}
        notes = [_UNREADABLE.format(self._unreadable) if self._unreadable else ""]
        notes += [finding.note for finding in findings.values()]
        return {
            "kind": query.kind,
            "noised": question.noised,
            "asked_at": question.asked_at,
            "devices": self._devices,
            "counted": _counted(question),
            "bounded": _bounded(question),
            "notes": list(dict.fromkeys(filter(None, notes))),
            "unreadable": self._unreadable,
            **({"groups": named} if query.groups else named[None]),
            "figures": [
                {"group": name, **vars(figure)}
                for name, found in findings.items()
                for figure in found.figures
            ],
        }


def devices_needed(query: Query, rho: float) -> int:
    """The fewest devices whose answer can rise above the noise, were they all to agree."""
    if query.unit == "row" and query.kind != "heavy_hitters":
        return 1  # One site may hold any number of rows.
    kind = Question(query=query, noised=True, asked_at=0.0, seed=b"").kind
    return math.floor(kind.devices_needed(NOISE_SURPLUS / math.sqrt(2 * rho / kind.stages))) + 1


def _unreadable_devices(total: Total, weight: int) -> int:
    """0 unless they stand clear of the noise."""
    count = int(total.integers[-1])
    return round(count / weight) if count > _CLEAR_DEVIATIONS * total.integer_deviation else 0


def _counted(question: Question) -> str:
    query = question.query
    parts = [question.kind.subject()]
    if query.where:
        parts.append(f"where {' and '.join(query.where)}")
    if query.last_days:
        end = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=question.asked_at)
        parts.append(f"with {query.time_column} in the {query.last_days:g} days to {end:%Y-%m-%d %H:%M} UTC")
    elif query.time_column:
        ends = {"from": query.since, "before": query.until}
        parts.append(
            f"with {query.time_column} {' and '.join(f'{w} {end}' for w, end in ends.items() if end)}"
        )
    if query.group_by:
        parts.append(f"for each listed {query.group_by}")
    return f"{', '.join(parts)}."


def _bounded(question: Question) -> str:
    if not question.noised:
        return "Every row counts, and no noise was added."
    if question.query.unit == "row":
        return "Every row counts. The noise hides any one row, not a whole device."
    rows = "1 row" if question.query.max_rows == 1 else f"{question.query.max_rows:,} rows"
    return (
        f"Each device counts for at most {rows}, shared evenly among its matching rows if it has more. "
        "The noise hides any one device."
    )
