"""What a device has at hand to do a round's work."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_agent.core.compression.snapshot import Snapshot
from edge_agent.core.errors import BadMessage, EdgefedError, Reason, SitOut
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.blobs import Blob, Download
from edge_agent.core.protocol.work import ModelSource
from edge_agent.data import Datasets
from edge_agent.device.conditions import Conditions
from edge_agent.state.keepsakes import Keepsakes
from edge_agent.training.trainer import Trainer

Runner = Callable[[Callable[[], Any]], Future[Any]]
"""Starts a piece of work. Pieces must run one at a time."""


def run_at_once(work: Callable[[], Any]) -> Future[Any]:
    return settle(work, Future())


def settle(work: Callable[[], Any], future: Future[Any]) -> Future[Any]:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


class Stopwatch:
    def start(self) -> None:
        self._began = time.monotonic()

    def after_step(self) -> float:
        """The seconds since the work began. It is asked after every step of training."""
        return time.monotonic() - self._began


class Bench:
    """Keeps the latest trainer and model, which cost more than a small round. Devices may share it."""

    def __init__(self, *, threads: int = 1) -> None:
        self._threads = threads
        self._trainer: tuple[Blob, Trainer] | None = None
        self._snapshot: Snapshot | None = None

    def trainer_for(self, download: Download, room_for: Callable[[Plan], int]) -> Trainer:
        """`room_for` gives the memory to use, or raises if there isn't enough."""
        if (latest := self._trainer) is None or latest[0] != download.blob:
            self._trainer = latest = None
            try:
                plan = Plan.from_bytes(download.content())
            except EdgefedError as error:
                raise SitOut(Reason.BAD_PLAN, str(error)) from error
            self._trainer = latest = (
                download.blob,
                Trainer(plan, threads=self._threads, memory_bytes=room_for(plan)),
            )
        return latest[1]

    def snapshot_for(self, source: ModelSource, held: Snapshot | None, route: Sequence[Download]) -> Snapshot:
        if (snapshot := self._snapshot) is None or snapshot.digest != source.digest:
            snapshot = held
            for download in route:
                snapshot = Snapshot.from_bytes(
                    download.content(), None if download.blob == source.whole else snapshot
                )
            if not snapshot or snapshot.digest != source.digest:
                raise BadMessage("a model that doesn't match its hash")
            self._snapshot = snapshot
        return snapshot

    def clear(self) -> None:
        self._trainer = self._snapshot = None


@dataclass(frozen=True)
class Workshop:
    data_folder: Path
    datasets: Datasets
    policy: Policy
    conditions: Conditions
    bench: Bench
    runner: Runner
    keepsakes: Keepsakes = field(default_factory=lambda: Keepsakes(None))
    on_model: Callable[[str, Plan, Weights], None] | None = None
    """Sees the model to predict with after each round, with its task's name."""
    personal: Keepsakes = field(default_factory=lambda: Keepsakes(None))
    """What can't be downloaded again."""
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def held_plan(self, task: str, blob: Blob) -> bytes | None:
        """A plan carries the frozen tensors, so it can be most of a model."""
        arrays = self.keepsakes.get(task, "plan")
        return content if arrays and blob.is_content(content := arrays[0].tobytes()) else None

    def held_model(self, task: str) -> Snapshot | None:
        arrays = self.keepsakes.get(task, "model")
        return Snapshot.from_arrays(arrays) if arrays else None

    def hold_model(self, task: str, snapshot: Snapshot | None) -> None:
        self.keepsakes.put(task, "model", snapshot.to_arrays() if snapshot else [])
