"""Deletes old models, if the operator has said for how long to keep them. Their records stay."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.database import Database
from coordinator.store.releases import release_settings
from coordinator.store.tables import FileRow, FleetRow, ReleaseRow, State, TaskRow
from coordinator.store.tasks import UNFINISHED


class Retention:
    def __init__(self, sessions: sessionmaker[Session], database: Database) -> None:
        self._sessions, self._database = sessions, database

    def seconds(self) -> float | None:
        """None keeps them for ever."""
        with self._sessions() as session:
            return session.get_one(FleetRow, 1).retention

    def keep_for(self, seconds: float | None) -> None:
        with self._sessions.begin() as session:
            session.get_one(FleetRow, 1).retention = seconds

    def due(self, *, before: float) -> list[str]:
        """Names the models that went out of use before that date and are still stored."""
        with self._sessions() as session:
            return list(_due(session, before).values())

    def apply(self, date: float) -> list[str]:
        """Returns the names of what it deleted."""
        if (seconds := self.seconds()) is None:
            return []
        with self._sessions.begin() as session:
            due = _due(session, date - seconds)
            for owner in due:
                session.execute(delete(FileRow).filter_by(owner=owner))
        if due:
            self._database.shrink()
        return list(due.values())


def _due(session: Session, before: float) -> dict[str, str]:
    stored = set(session.scalars(select(FileRow.owner).distinct()))
    ended = select(TaskRow.id, TaskRow.name).where(TaskRow.state.not_in(UNFINISHED), TaskRow.changed < before)
    old = {task: f"the model of the task {name}" for task, name in session.execute(ended)}
    releases = session.scalars(select(ReleaseRow).order_by(ReleaseRow.name, ReleaseRow.version))
    for _, versions in groupby(releases, key=lambda row: row.name):
        old |= {row.id: f"{row.name} version {row.version}" for row in _out_of_use([*versions], before)}
    return {owner: name for owner, name in old.items() if owner in stored}


def _out_of_use(versions: Sequence[ReleaseRow], before: float) -> Iterator[ReleaseRow]:
    """Whatever a device's labels, its version stays, and so does the one that a rollback would bring."""
    for index, row in enumerate(versions):
        labels = set(release_settings(row).labels)
        successors = sum(
            later.state == State.FINISHED
            and later.changed < before
            and labels.issuperset(release_settings(later).labels)
            for later in versions[index + 1 :]
        )
        if row.changed < before and (row.state == State.ROLLED_BACK or successors >= 2):
            yield row
