"""The tables. A change here needs a migration, and a test holds the two together."""

import json
import time
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    String,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Words(TypeDecorator[str]):
    """PostgreSQL refuses a NUL, and a device may send one."""

    impl, cache_ok = String, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Whole(TypeDecorator[int]):
    """A device may send a number that 64 signed bits can't hold."""

    impl, cache_ok = BigInteger, True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> int | None:
        return value and min(value, 2**63 - 1)


class Json(TypeDecorator[Any]):
    """Kept as text, since PostgreSQL's own type refuses infinity."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class Row(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: Whole,
        float: Double,
        str: Words,
        list[str]: Json,
        list[float]: Json,
        list[dict[str, Any]]: Json,
        dict[str, int]: Json,
        dict[str, Any]: Json,
    }


class FleetRow(Row):
    """There is exactly one."""

    __tablename__ = "fleet"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    epoch: Mapped[int]
    """Rises at each start of the coordinator."""
    retention: Mapped[float | None]
    """For how many seconds old models are kept."""


class FileRow(Row):
    """A part of a file."""

    __tablename__ = "files"

    owner: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    start: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[bytes]


class InvitationRow(Row):
    __tablename__ = "invitations"

    id: Mapped[str] = mapped_column(primary_key=True)
    uses: Mapped[int]
    used: Mapped[int] = mapped_column(default=0)
    expires: Mapped[float]
    labels: Mapped[list[str]]
    revoked: Mapped[float | None]


class DeviceRow(Row):
    __tablename__ = "devices"
    __table_args__ = (
        Index("ix_devices_enrolled", "enrolled", "id"),
        # SQLite counts the fleet from this alone. PostgreSQL would refuse a long entry, so there it is empty.
        Index(
            "ix_devices_standing",
            "blockers",
            "models",
            "online",
            "revoked",
            "cloned",
            postgresql_where=false(),
        ),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    invitation: Mapped[str] = mapped_column(ForeignKey("invitations.id"))
    certificate: Mapped[bytes]
    labels: Mapped[list[str]]
    enrolled: Mapped[float]
    revoked: Mapped[float | None] = mapped_column(index=True)
    last_contact: Mapped[float | None]
    online: Mapped[bool] = mapped_column(default=False, index=True)
    platform: Mapped[str] = mapped_column(default="")
    version: Mapped[str] = mapped_column(default="")
    blockers: Mapped[list[str]] = mapped_column(default=list)
    boot: Mapped[bytes] = mapped_column(default=b"")
    starts: Mapped[int] = mapped_column(default=0)
    cloned: Mapped[float | None]
    directions: Mapped[bytes] = mapped_column(default=b"")
    models: Mapped[dict[str, int]] = mapped_column(default=dict)
    """The installed version of each released model."""
    revision: Mapped[int] = mapped_column(default=0, index=True)
    """Rises past every other device's when an operator changes this one."""


class State(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    FINISHED = "finished"
    CANCELLED = "cancelled"
    FAILED = "failed"
    ROLLED_BACK = "rolled_back"


class TaskRow(Row):
    __tablename__ = "tasks"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    kind: Mapped[str]
    submitted: Mapped[float]
    changed: Mapped[float] = mapped_column(default=time.time, onupdate=time.time)
    restored: Mapped[bool] = mapped_column(default=False)
    """Whether it came from a backup, and so may have had rounds that the store knows nothing of."""
    settings: Mapped[dict[str, Any]]
    parameters: Mapped[int | None]
    state: Mapped[str] = mapped_column(index=True)
    round: Mapped[int] = mapped_column(default=0)
    """How many rounds have been applied, or how many times a query has run."""
    rounds: Mapped[int]
    detail: Mapped[str] = mapped_column(default="")
    """What the task waits for, or why it is paused."""
    sat_out: Mapped[dict[str, int]] = mapped_column(default=dict)
    """How many devices gave each reason code when they were last asked."""
    working: Mapped[int] = mapped_column(default=0)
    """How many devices are in its round. It means nothing unless the task is running."""


class RoundRow(Row):
    __tablename__ = "rounds"

    task: Mapped[str] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    finished: Mapped[float]
    devices: Mapped[int]
    examples: Mapped[int | None]
    """Under noise, devices don't say."""
    seconds: Mapped[float]
    loss: Mapped[float | None]
    bytes_up: Mapped[int]
    bytes_down: Mapped[int]
    attempts: Mapped[int]
    epsilon: Mapped[float | None]
    """Of the device that has given the task the most."""
    clip: Mapped[float | None]
    """The clip that the next round will use."""
    step: Mapped[float | None]
    """The length of the mean update."""
    elapsed: Mapped[float] = mapped_column(default=0)
    """Seconds since the task's first round began, on the fleet's clock, which a simulation makes up."""
    undone: Mapped[bool] = mapped_column(default=False)
    phases: Mapped[list[dict[str, Any]]] = mapped_column(default=list)
    """Of the attempt that was applied: `what` each waited for, `asked`, `answered` and `seconds`."""


class RunRow(Row):
    """One asking of a query."""

    __tablename__ = "runs"

    task: Mapped[str] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    asked_at: Mapped[float]
    seed: Mapped[bytes]
    stage: Mapped[int]
    result: Mapped[dict[str, Any] | None]
    failure: Mapped[str | None]


class BatchRow(Row):
    """One round's sum, in a query's run that hasn't ended."""

    __tablename__ = "batches"

    task: Mapped[str] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    stage: Mapped[int]
    devices: Mapped[list[str]]
    totals: Mapped[bytes]
    deviations: Mapped[dict[str, Any]]
    bytes_up: Mapped[int]
    bytes_down: Mapped[int]


class SpendRow(Row):
    __tablename__ = "spends"

    task: Mapped[str] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    device: Mapped[str] = mapped_column(primary_key=True)
    uploads: Mapped[int]


class EvaluationRow(Row):
    """The model after a round, on held-out rows. A spread is the standard deviation across devices."""

    __tablename__ = "evaluations"

    task: Mapped[str] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    round: Mapped[int] = mapped_column(primary_key=True)
    devices: Mapped[int]
    examples: Mapped[int | None]
    loss: Mapped[float]
    loss_spread: Mapped[float]
    accuracy: Mapped[float | None]
    accuracy_spread: Mapped[float | None]
    accuracy_worst_tenth: Mapped[float | None]
    bytes_up: Mapped[int]
    bytes_down: Mapped[int]


class ReleaseRow(Row):
    __tablename__ = "releases"
    __table_args__ = (UniqueConstraint("name", "version"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    version: Mapped[int]
    sequence: Mapped[int]
    """Above that of every earlier release or rollback of this name."""
    created: Mapped[float]
    changed: Mapped[float] = mapped_column(default=time.time, onupdate=time.time)
    edition: Mapped[bytes]
    settings: Mapped[dict[str, Any]]
    state: Mapped[str]
    stage: Mapped[int] = mapped_column(default=0)
    """Counts from 0."""
    soaking_since: Mapped[float | None]
    detail: Mapped[str] = mapped_column(default="")


class AssignmentRow(Row):
    """A device that a release was offered to before its last stage, or that has scored it."""

    __tablename__ = "assignments"

    release: Mapped[str] = mapped_column(ForeignKey("releases.id"), primary_key=True)
    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    role: Mapped[str] = mapped_column(primary_key=True)


class GateRow(Row):
    """The sums from one stage's comparison."""

    __tablename__ = "gates"

    release: Mapped[str] = mapped_column(ForeignKey("releases.id"), primary_key=True)
    stage: Mapped[int] = mapped_column(primary_key=True)
    devices: Mapped[int]
    examples: Mapped[int]
    sums: Mapped[list[float]]


class InstallRow(Row):
    """Who got what."""

    __tablename__ = "installs"

    device: Mapped[str] = mapped_column(ForeignKey("devices.id"), primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True, index=True)
    sequence: Mapped[int] = mapped_column(primary_key=True)
    outcome: Mapped[str] = mapped_column(primary_key=True)
    """A reason code, if the install failed."""
    version: Mapped[int]
    """What the device had afterwards; 0 for nothing."""
    time: Mapped[float]
