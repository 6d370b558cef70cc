"""Invitations and devices."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.tables import DeviceRow, InvitationRow
from edge_agent.core.protocol.certificates import Certificate, InvitationTerms
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import require
from edge_agent.host.tables import local_time

_ASK_AGAIN = "Ask for a new token from `edgefed invite`."


class Devices:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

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
                require(not known.revoked, "This device has been revoked. Enrol it in a new home.")
                earlier = unpack(known.certificate, Certificate).application
                require(
                    earlier.identity == application.identity, "Another device has this id. Use a new home."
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
            session.add(row)

    def get(self, device: str) -> DeviceRow | None:
        with self._sessions() as session:
            return session.get(DeviceRow, device)

    def all(self) -> Sequence[DeviceRow]:
        with self._sessions() as session:
            return session.scalars(select(DeviceRow).order_by(DeviceRow.enrolled, DeviceRow.id)).all()

    def count_enrolled(self) -> int:
        with self._sessions() as session:
            return session.scalar(select(func.count()).where(DeviceRow.revoked.is_(None))) or 0

    def blockers_of_online(self) -> Sequence[list[str]]:
        with self._sessions() as session:
            return session.scalars(select(DeviceRow.blockers).where(DeviceRow.online)).all()

    def update(self, changes: list[dict[str, Any]]) -> None:
        """Each change holds a device's `id` and some of its columns."""
        with self._sessions.begin() as session:
            session.execute(update(DeviceRow), changes)

    def mark_all_offline(self) -> None:
        with self._sessions.begin() as session:
            session.execute(update(DeviceRow).where(DeviceRow.online).values(online=False))


def _invitation(session: Session, invitation: str, terms: InvitationTerms) -> InvitationRow:
    """One that was made away from the server is first seen when a device uses it."""
    if not (row := session.get(InvitationRow, invitation)):
        row = InvitationRow(
            id=invitation, uses=terms.uses, used=0, expires=terms.expires, labels=list(terms.labels)
        )
        session.add(row)
        session.flush()
    return row
