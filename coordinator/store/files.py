"""Models, plans and checkpoints, each under the id of its task or release.

They are rows, so each is committed with the row that names it, and any machine that reaches the database has
them.
"""

import os

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session, sessionmaker

from coordinator.store.tables import FileRow, State, TaskRow
from edge_agent.core.errors import EdgefedError

PART_BYTES = 256 * 1024
_SPARE_PARTS = 16
"""For all that isn't a checkpoint, and more than SQLite holds back in memory."""


class Missing(EdgefedError):
    def __init__(self) -> None:
        super().__init__("The model is no longer stored: see `edgefed retention`. A backup may have it.")


class Files:
    def __init__(self, sessions: sessionmaker[Session]) -> None:
        self._sessions = sessions

    def read(self, owner: str, name: str, start: int = 0, stop: int = 2**62) -> bytes:
        first = start - start % PART_BYTES
        query = select(FileRow.data).filter_by(owner=owner, name=name).order_by(FileRow.start)
        with self._sessions() as session:
            parts = session.scalars(query.where(FileRow.start >= first, FileRow.start < stop)).all()
        if not parts:
            raise Missing
        return b"".join(parts)[start - first : stop - first]

    def names(self, owner: str) -> set[str]:
        with self._sessions() as session:
            return set(session.scalars(select(FileRow.name).filter_by(owner=owner, start=0)))

    def total_bytes(self) -> int:
        with self._sessions() as session:
            return int(session.scalar(select(func.sum(func.length(FileRow.data)))) or 0)

    def require_room(self) -> None:
        """Raises unless a round could be stored, so that devices spend no work or privacy on a lost one."""
        running = select(TaskRow.id).where(TaskRow.state == State.RUNNING)
        largest = select(func.max(FileRow.start)).where(FileRow.owner.in_(running))
        part = os.urandom(PART_BYTES)
        with self._sessions.begin() as session:
            for number in range((session.scalar(largest) or 0) // PART_BYTES + _SPARE_PARTS):
                put_file(session, "trial", str(number), part)
            session.rollback()


def put_file(session: Session, owner: str, name: str, data: bytes) -> None:
    connection, view = session.connection(), memoryview(data)
    connection.execute(delete(FileRow).filter_by(owner=owner, name=name))
    for start in range(0, len(data) or 1, PART_BYTES):
        part = {"owner": owner, "name": name, "start": start, "data": view[start : start + PART_BYTES]}
        connection.execute(insert(FileRow), part)


def keep_only(session: Session, owner: str, names: set[str]) -> None:
    session.connection().execute(delete(FileRow).where(FileRow.owner == owner, FileRow.name.not_in(names)))
