"""Counts and finds devices in the database, so that a large fleet never has to be loaded.

JSON columns are grouped and searched as the text that they hold.
`online` and `revoked` are tested in ways that pass over their indexes: most rows match, and SQLite would
then have to sort them all to fill one page.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Text, and_, false, func, not_, or_, select, tuple_, type_coerce
from sqlalchemy.orm import InstrumentedAttribute, Session, defer, sessionmaker

from coordinator.store.tables import DeviceRow

DeviceState = Literal["online", "offline", "eligible", "ineligible", "revoked", "cloned"]


@dataclass(frozen=True)
class DeviceFilter:
    """A device must match every part that is given."""

    search: str = ""
    """Part of an id, a label, a platform or an agent's version."""
    state: DeviceState | None = None
    labels: Sequence[str] = ()
    platform: str = ""
    model: str = ""
    blocker: str = ""


class Group(NamedTuple):
    """Devices that stand alike."""

    blockers: list[str]
    models: dict[str, int]
    online: bool
    devices: int
    cloned: int


class Census:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def groups(self) -> list[Group]:
        """Every device that isn't revoked, in one pass."""
        keys = (DeviceRow.blockers, DeviceRow.models, DeviceRow.online)
        query = select(*keys, func.count(), func.count(DeviceRow.cloned)).where(_admitted()).group_by(*keys)
        with self._sessions() as session:
            return list(map(Group._make, session.execute(query)))

    def count(self, wanted: DeviceFilter, *, serving: bool, after: DeviceRow | None = None) -> int:
        query = select(func.count()).select_from(DeviceRow).where(*_conditions(wanted, serving))
        if after:
            query = query.where(tuple_(DeviceRow.enrolled, DeviceRow.id) > (after.enrolled, after.id))
        with self._sessions() as session:
            return session.scalar(query) or 0

    def find(
        self, wanted: DeviceFilter, *, serving: bool, offset: int = 0, limit: int | None = None
    ) -> Sequence[DeviceRow]:
        """In order of enrolment, and without their certificates."""
        query = select(DeviceRow).options(defer(DeviceRow.certificate)).where(*_conditions(wanted, serving))
        with self._sessions() as session:
            return session.scalars(
                query.order_by(DeviceRow.enrolled, DeviceRow.id).offset(offset).limit(limit)
            ).all()


def _conditions(wanted: DeviceFilter, serving: bool) -> list[ColumnElement[bool]]:
    online = and_(DeviceRow.online.is_not(False), _admitted()) if serving else false()
    states: dict[DeviceState, ColumnElement[bool]] = {
        "online": online,
        "offline": and_(not_(online), _admitted()),
        "eligible": and_(online, _text(DeviceRow.blockers) == "[]"),
        "ineligible": and_(online, _text(DeviceRow.blockers) != "[]"),
        "revoked": DeviceRow.revoked.is_not(None),
        "cloned": DeviceRow.cloned.is_not(None),
    }
    conditions = [holds(DeviceRow.labels, label) for label in wanted.labels]
    if wanted.state:
        conditions.append(states[wanted.state])
    if wanted.search:
        conditions.append(_mentions(wanted.search))
    if wanted.platform:
        conditions.append(DeviceRow.platform.icontains(wanted.platform, autoescape=True))
    if wanted.model:
        conditions.append(holds(DeviceRow.models, wanted.model, opening="{"))
    if wanted.blocker:
        conditions += [online, holds(DeviceRow.blockers, wanted.blocker)]
    return conditions


def _admitted() -> ColumnElement[bool]:
    return func.coalesce(DeviceRow.revoked, 0) == 0


def _mentions(words: str) -> ColumnElement[bool]:
    plain = DeviceRow.id + " " + DeviceRow.platform + " " + DeviceRow.version
    return or_(
        plain.icontains(words, autoescape=True),
        _text(DeviceRow.labels).icontains(json.dumps(words)[1:-1], autoescape=True),
    )


def holds(column: InstrumentedAttribute[Any], item: str, *, opening: str = "[") -> ColumnElement[bool]:
    """Whether a list has this item, or an object this key. LIKE would ignore case in SQLite."""
    text = _text(column)
    return or_(*(func.replace(text, before + json.dumps(item), "") != text for before in (opening, ", ")))


def _text(column: InstrumentedAttribute[Any]) -> ColumnElement[str]:
    return type_coerce(column, Text)
