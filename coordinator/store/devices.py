"""Invitations and devices."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Engine, bindparam, func, insert, select, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.census import holds
from coordinator.store.tables import DeviceRow, InvitationRow
from edge_agent.core.errors import EdgefedError
from edge_agent.core.identity.certificates import Certificate, InvitationTerms
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import require
from edge_agent.host.tables import local_time

_ASK_AGAIN = "Ask for a new token from `edgefed invite`."


class Standing(NamedTuple):
    """What decides whether a device may connect."""

    certificate: bytes
    labels: list[str]
    revoked: float | None
    boot: bytes
    starts: int
    cloned: float | None


_STANDING = select(*(getattr(DeviceRow, name) for name in Standing._fields)).filter_by(id=bindparam("id"))
_REVISED = (
    select(DeviceRow.id, DeviceRow.labels, DeviceRow.revoked, DeviceRow.revision)
    .where(DeviceRow.revision > bindparam("since"))
    .order_by(DeviceRow.revision)
)


class Revision(NamedTuple):
    id: str
    labels: list[str]
    revoked: float | None
    revision: int


class Holding(NamedTuple):
    """What a release needs to know of a device."""

    id: str
    labels: list[str]
    blockers: list[str]
    models: dict[str, int]
    last_contact: float | None


class Devices:
    def __init__(self, engine: Engine, sessions: sessionmaker[Session]) -> None:
        self._engine, self._sessions = engine, sessions
        self._remembered_at = -1
        self._revoked: frozenset[str] | None = None
        self._counts: dict[frozenset[str], int] = {}

    def add_invitation(self, invitation: str, terms: InvitationTerms) -> None:
        with self._sessions.begin() as session:
            _invitation(session, invitation, terms)

    def admit(self, certificate: Certificate, terms: InvitationTerms) -> None:
        """Raises with the reason if the invitation forbids it. Asking again uses up no second place."""
        application = certificate.application
        with self._sessions.begin() as session:
            invitation = _invitation(session, application.invitation.id, terms)
            known = session.get(DeviceRow, application.device)
            if known:
                require(not known.revoked, "This device has been revoked. Enrol it with --new-identity.")
                earlier = unpack(known.certificate, Certificate).application
                require(
                    earlier.identity == application.identity,
                    "Another device has this id. Enrol with --new-identity.",
                )
                if earlier == application:
                    return
            require(not invitation.revoked, f"The invitation has been revoked. {_ASK_AGAIN}")
            require(
                time.time() < invitation.expires,
                f"The invitation expired at {local_time(invitation.expires)}. {_ASK_AGAIN}",
            )
            require(
                invitation.used < invitation.uses,
                f"The invitation is used up: it admits {invitation.uses}. "
                "Ask for a new token from `edgefed invite --uses N`.",
            )
            invitation.used += 1
            row = known or DeviceRow(id=application.device, enrolled=time.time())
            row.invitation, row.certificate, row.labels = invitation.id, pack(certificate), invitation.labels
            row.revision = _latest_revision(session) + 1
            session.add(row)

    def admit_all(self, certificates: Sequence[Certificate], terms: InvitationTerms) -> None:
        """For a simulation: new devices of one invitation, in one transaction."""
        with self._sessions.begin() as session:
            invitation = _invitation(session, certificates[0].application.invitation.id, terms)
            common = {"invitation": invitation.id, "labels": invitation.labels, "enrolled": time.time()}
            common["revision"] = _latest_revision(session) + 1
            rows = [
                common | {"id": each.application.device, "certificate": pack(each)} for each in certificates
            ]
            session.execute(insert(DeviceRow), rows)

    def standing(self, device: str) -> Standing | None:
        """Each connection asks twice, so it goes without the ORM's session, at a third of the cost."""
        with self._engine.connect() as connection:
            found = connection.execute(_STANDING, {"id": device}).first()
        return Standing(*found) if found else None

    def all(self) -> Sequence[DeviceRow]:
        with self._sessions() as session:
            return session.scalars(select(DeviceRow).order_by(DeviceRow.enrolled, DeviceRow.id)).all()

    def invitations(self) -> Sequence[InvitationRow]:
        with self._sessions() as session:
            return session.scalars(select(InvitationRow).order_by(InvitationRow.expires)).all()

    def revoke(self, name: str, *, with_devices: bool = False) -> str:
        """Takes the id of a device or an invitation, and returns what was done."""
        with self._sessions.begin() as session:
            if device := session.get(DeviceRow, name):
                device.revoked, device.revision = device.revoked or time.time(), _latest_revision(session) + 1
                return f"Revoked device {name}."
            if not (invitation := session.get(InvitationRow, name)):
                raise EdgefedError(
                    f"No device or invitation has the id {name!r}. "
                    "`edgefed devices` and `edgefed invitations` list them."
                )
            invitation.revoked = invitation.revoked or time.time()
            if with_devices:
                admitted = update(DeviceRow).where(DeviceRow.invitation == name, DeviceRow.revoked.is_(None))
                session.execute(admitted.values(revoked=time.time(), revision=_latest_revision(session) + 1))
            fate = "are revoked too" if with_devices else "stay; --with-devices revokes them too"
            return f"Revoked invitation {name}. The {invitation.used} devices that it admitted {fate}."

    def relabel(self, device: str, *, add: Iterable[str], remove: Iterable[str]) -> list[str]:
        with self._sessions.begin() as session:
            if not (row := session.get(DeviceRow, device)):
                raise EdgefedError(f"No device has the id {device!r}. `edgefed devices` lists them.")
            row.labels, row.revision = sorted({*row.labels, *add} - {*remove}), _latest_revision(session) + 1
            return row.labels

    def revoked(self) -> frozenset[str]:
        self._forget_if_revised()
        if self._revoked is None:
            with self._sessions() as session:
                self._revoked = frozenset(session.scalars(select(DeviceRow.id).where(DeviceRow.revoked > 0)))
        return self._revoked

    def latest_revision(self) -> int:
        with self._sessions() as session:
            return _latest_revision(session)

    def revised(self, *, since: int) -> Iterator[Revision]:
        with self._engine.connect() as connection:
            yield from map(Revision._make, connection.execute(_REVISED, {"since": since}))

    def count(self, *conditions: ColumnElement[bool]) -> int:
        """Among those that aren't revoked."""
        with self._sessions() as session:
            return session.scalar(select(func.count()).where(DeviceRow.revoked.is_(None), *conditions)) or 0

    def count_with(self, labels: Iterable[str]) -> int:
        self._forget_if_revised()
        if (wanted := frozenset(labels)) not in self._counts:
            self._counts[wanted] = self.count(*_labelled(wanted))
        return self._counts[wanted]

    def with_labels(self, labels: Iterable[str]) -> Iterator[Holding]:
        """Those that aren't revoked, a few at a time."""
        query = select(*(getattr(DeviceRow, column) for column in Holding._fields))
        with self._sessions() as session:
            wanted = query.where(DeviceRow.revoked.is_(None), *_labelled(labels))
            yield from map(Holding._make, session.execute(wanted.execution_options(yield_per=1000)))

    def blockers_of_online(self) -> Sequence[list[str]]:
        with self._sessions() as session:
            return session.scalars(select(DeviceRow.blockers).where(DeviceRow.online)).all()

    def update(self, changes: list[dict[str, Any]]) -> None:
        """Each change holds a device's `id` and some of its columns."""
        with self._sessions.begin() as session:
            session.execute(update(DeviceRow), changes)

    def mark_all_offline(self) -> None:
        """They were all in touch until the last coordinator stopped, which is about its latest note."""
        with self._sessions.begin() as session:
            stopped = session.scalar(select(func.max(DeviceRow.last_contact)).where(DeviceRow.online))
            online = update(DeviceRow).where(DeviceRow.online)
            session.execute(online.values(online=False, last_contact=stopped))

    def _forget_if_revised(self) -> None:
        """`serve` asks some things every second, whose answers change only with a revision."""
        if (revision := self.latest_revision()) != self._remembered_at:
            self._remembered_at, self._revoked, self._counts = revision, None, {}


def _labelled(labels: Iterable[str]) -> list[ColumnElement[bool]]:
    return [holds(DeviceRow.labels, label) for label in labels]


def _latest_revision(session: Session) -> int:
    return session.scalar(select(func.max(DeviceRow.revision))) or 0


def _invitation(session: Session, invitation: str, terms: InvitationTerms) -> InvitationRow:
    """One that was made away from the server is first seen when a device uses it."""
    if not (row := session.get(InvitationRow, invitation)):
        row = InvitationRow(
            id=invitation, uses=terms.uses, used=0, expires=terms.expires, labels=list(terms.labels)
        )
        session.add(row)
        session.flush()
    return row
