"""Runs a task in memory, with the real coordinator and agents."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.progress import POLL_SECONDS, Progress, require_finished
from coordinator.query_task import QueryTask
from coordinator.results import has_results, prepare_folder, write_results
from coordinator.service import Coordinator
from coordinator.simulation.crowds import Blueprint, ParallelCrowd
from coordinator.simulation.local_fleet import device_folders, require_enough_left, token_for
from coordinator.store.store import Store
from coordinator.store.tables import State
from coordinator.submission import Submission
from coordinator.task import Task
from edge_agent.core.identity.certificates import countersign, endorse
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.randomness import Entropy, digest, seeded
from edge_agent.transport.memory import MemoryNetwork


def simulate(
    submission: Submission,
    data: Path,
    out: Path,
    *,
    seed: int,
    workers: int | None = None,
    skip_crypto: bool = False,
) -> dict[str, Any]:
    """The same `seed` gives the same model, whatever the number of `workers`."""
    task, entropy = submission.task, seeded(digest("simulation", str(seed)))
    folders = device_folders(data, task)
    prepare_folder(out)
    with TemporaryDirectory(prefix="edgefed-") as scratch:
        home = Home(Path(scratch))
        home.create(choose_broker(), entropy)
        with Store(home.path) as store:
            blueprints = [
                replace(each, skips_crypto=skip_crypto)
                for each in enrol_simulated(home, store, task, folders, entropy)
            ]
            task_id = submission.for_fleet_of(len(folders)).store(store)
            with ParallelCrowd(blueprints, min(workers or _cores(), len(folders))) as crowd:
                try:
                    _run(
                        MemoryNetwork(Coordinator(home, store, entropy, skip_crypto=skip_crypto), crowd),
                        store,
                        task_id,
                        task,
                        len(folders),
                    )
                finally:
                    if has_results(store, task_id):  # What was learnt is kept, even after Ctrl-C.
                        summary = write_results(store, task_id, out, simulated=True, seed=seed)
            require_finished(store.tasks.get(task_id))
    return summary


def enrol_simulated(
    home: Home, store: Store, task: Task | QueryTask, folders: Sequence[Path], entropy: Entropy
) -> list[Blueprint]:
    token, key = token_for(home, task, len(folders), entropy), home.coordinator_key()
    blueprints = [Blueprint(entropy(KEY_BYTES), folder, token.trust, token.policy) for folder in folders]
    invitation = SigningKey(token.secret)
    applications = (
        endorse(SigningKey(each.secret).public, token.invitation, invitation, token.trust)
        for each in blueprints
    )
    store.devices.admit_all([countersign(application, key) for application in applications], token.terms)
    return blueprints


def _run(network: MemoryNetwork, store: Store, task_id: str, task: Task | QueryTask, devices: int) -> None:
    with Progress(store, task_id) as progress:
        while (row := progress.update()).state == State.RUNNING:
            require_enough_left(row, task, devices)
            pause_at = time.monotonic() + POLL_SECONDS
            network.run(until=lambda: time.monotonic() >= pause_at)  # noqa: B023


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
