"""Releases, their model files, and who got what."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Literal

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session, sessionmaker

from coordinator.release import ReleaseSettings
from coordinator.store.files import Files, put_file
from coordinator.store.tables import AssignmentRow, GateRow, InstallRow, ReleaseRow, State
from coordinator.store.tasks import UNFINISHED
from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.records import converter, pack, unpack
from edge_agent.core.settings import require, suggest

if TYPE_CHECKING:  # They bring numpy, which commands that only read or switch a release can do without.
    from edge_agent.core.interface import Interface
    from edge_agent.core.protocol.offers import Edition

Role = Literal["installs", "scored"]
_MODEL = "model.onnx.zst"


def release_settings(row: ReleaseRow) -> ReleaseSettings:
    return converter.structure(row.settings, ReleaseSettings)


def edition_of(row: ReleaseRow) -> "Edition":
    from edge_agent.core.protocol.offers import Edition

    return unpack(row.edition, Edition)


@dataclass(frozen=True)
class _StoredParcel(Parcel):
    """Each piece is read when it is asked for, so a large model takes no memory."""

    files: Files
    release: str

    def _read(self, start: int, stop: int) -> bytes:
        return self.files.read(self.release, _MODEL, start, stop)


class Releases:
    def __init__(self, sessions: sessionmaker[Session], files: Files) -> None:
        self._sessions, self._files = sessions, files

    def add(self, name: str, model: bytes, interface: "Interface", settings: ReleaseSettings) -> ReleaseRow:
        from edge_agent.core.protocol.offers import Edition

        earlier, parcel = self.all(name), Parcel.of(model)
        require(
            not any(row.state in UNFINISHED for row in earlier),
            f"Version {len(earlier)} of {name} is still going out. "
            "Wait for it, or end it with `edgefed promote` or `edgefed rollback`.",
        )
        row = ReleaseRow(
            id=os.urandom(8).hex(),
            name=name,
            version=len(earlier) + 1,
            created=time.time(),
            edition=pack(Edition(len(earlier) + 1, parcel.blob, interface)),
            settings=asdict(settings),
            state=State.RUNNING,
        )
        with self._sessions.begin() as session:
            row.sequence = _next_sequence(session)
            session.add(row)
            put_file(session, row.id, _MODEL, parcel.data)
        return row

    def all(self, name: str | None = None) -> Sequence[ReleaseRow]:
        """Oldest first."""
        query = select(ReleaseRow).order_by(ReleaseRow.name, ReleaseRow.version)
        with self._sessions() as session:
            return session.scalars(query if name is None else query.where(ReleaseRow.name == name)).all()

    def named(self, name: str) -> Sequence[ReleaseRow]:
        if not (rows := self.all(name)):
            names = {row.name for row in self.all()}
            cure = suggest(name, sorted(names)) if names else "Make one with `edgefed release`."
            raise EdgefedError(f"There is no release named {name!r}. {cure}")
        return rows

    def get(self, release: str) -> ReleaseRow:
        with self._sessions() as session:
            return session.get_one(ReleaseRow, release)

    def parcel(self, row: ReleaseRow) -> Parcel:
        return _StoredParcel(edition_of(row).blob, b"", self._files, row.id)

    def change(self, seen: ReleaseRow, **values: object) -> bool:
        """Does nothing, and returns False, if its state or stage has changed since it was `seen`."""
        query = update(ReleaseRow).filter_by(id=seen.id, state=seen.state, stage=seen.stage)
        with self._sessions.begin() as session:
            if values.get("state") == State.ROLLED_BACK:
                values["sequence"] = _next_sequence(session)
            return session.connection().execute(query.values(**values)).rowcount > 0

    def advance(self, seen: ReleaseRow) -> bool:
        if seen.stage + 1 == len(release_settings(seen).stages):
            return self.change(seen, state=State.FINISHED, detail="")
        return self.change(seen, state=State.RUNNING, stage=seen.stage + 1, soaking_since=None, detail="")

    def roll_back(self, seen: ReleaseRow, why: str) -> bool:
        return self.change(seen, state=State.ROLLED_BACK, detail=why)

    def assigned(self, release: str, role: Role) -> set[str]:
        with self._sessions() as session:
            return set(session.scalars(select(AssignmentRow.device).filter_by(release=release, role=role)))

    def assign(self, release: str, devices: Iterable[str]) -> None:
        with self._sessions.begin() as session:
            session.add_all(
                AssignmentRow(release=release, device=device, role="installs") for device in devices
            )

    def add_gate(self, gate: GateRow, scorers: Iterable[str]) -> None:
        with self._sessions.begin() as session:
            session.add(gate)
            session.add_all(
                AssignmentRow(release=gate.release, device=device, role="scored") for device in scorers
            )

    def gates(self, release: str) -> Sequence[GateRow]:
        with self._sessions() as session:
            return session.scalars(select(GateRow).filter_by(release=release).order_by(GateRow.stage)).all()

    def add_installs(self, rows: Iterable[InstallRow]) -> None:
        """A device repeats its latest at each check-in, so those already there are passed over."""
        with self._sessions.begin() as session:
            for row in rows:
                if not session.get(InstallRow, (row.device, row.name, row.sequence, row.outcome)):
                    session.add(row)

    def installs(self, name: str) -> Sequence[InstallRow]:
        with self._sessions() as session:
            return session.scalars(select(InstallRow).filter_by(name=name).order_by(InstallRow.time)).all()


def _next_sequence(session: Session) -> int:
    """The date keeps it rising after a restore from a backup."""
    return max((session.scalar(select(func.max(ReleaseRow.sequence))) or 0) + 1, int(time.time() * 1000))
