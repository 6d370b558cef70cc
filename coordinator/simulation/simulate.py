"""Runs a task in memory, with the real coordinator and agents."""

import math
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.pool import LocalPool, Pool, cores
from coordinator.progress import require_finished
from coordinator.query_task import QueryTask
from coordinator.results import has_results, prepare_folder, write_results
from coordinator.simulation.blueprints import Blueprint, Cast
from coordinator.simulation.crowds import ParallelCrowd
from coordinator.simulation.fault_report import describe_faults, require_possible_faults
from coordinator.simulation.local_fleet import device_folders, token_for
from coordinator.simulation.population import Folders, Population
from coordinator.simulation.rehearsal import Rehearsal
from coordinator.simulation_settings import SimulationSettings
from coordinator.store.sqlite import skip_syncs
from coordinator.store.store import Store
from coordinator.submission import Submission, TrainingSubmission, read_submission
from coordinator.task import Task
from edge_agent.core.identity.keys import KEY_BYTES
from edge_agent.core.randomness import Entropy, digest, seeded
from edge_agent.core.settings import require

WORKER_WAIT_SECONDS = 60


def simulate(
    task: Submission | Path | str,
    data: Population | Path | str,
    out: Path | str,
    *,
    seed: int | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    skip_crypto: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Runs a task file on a folder of devices or on a `Population`, and returns what result.json holds.

    The same `seed` gives the same model, whatever the number of `workers`. Left out, that is one for each
    core with a folder, and one with a population, whose function other processes would have to import.
    `cluster` is the address of a Dask scheduler, whose workers are then used instead.
    """
    submission = read_submission(Path(task)) if isinstance(task, Path | str) else task
    population = _population(data, submission.task)
    if isinstance(submission, TrainingSubmission):
        require_possible_faults(submission, population.devices)
    seed = secrets.randbits(32) if seed is None else seed
    entropy = seeded(digest("simulation", str(seed)))
    prepare_folder(Path(out))
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, "blas"))  # Their number changes how products are rounded.
        pool = stack.enter_context(closing(_pool(population, workers, cluster)))
        home = Home(Path(stack.enter_context(TemporaryDirectory(prefix="edgefed-"))))
        home.create(choose_broker(), entropy)
        store = stack.enter_context(Store(home.path))
        skip_syncs(store.engine)
        cast = _cast(home, submission.task, population, entropy, skip_crypto=skip_crypto)
        even_share = _even_share(submission.task, pool, population)
        crowd = stack.enter_context(closing(ParallelCrowd(cast, pool, even_share=even_share)))
        rehearsal = Rehearsal(submission.for_fleet_of(population.devices), cast, crowd, home, store, entropy)
        task_id = rehearsal.task_id
        try:
            rehearsal.run(quiet=quiet)
        finally:
            if has_results(store, task_id):  # What was learnt is kept, even after Ctrl-C.
                faults = describe_faults(cast, store, task_id)
                summary = write_results(store, task_id, Path(out), simulated=True, seed=seed, **faults)
        require_finished(store.tasks.get(task_id))
    return summary


def enrol_simulated(
    home: Home, store: Store, task: Task | QueryTask, folders: Sequence[Path], entropy: Entropy
) -> list[Blueprint]:
    """For those who run the devices themselves."""
    cast = _cast(home, task, Folders(folders), entropy, skip_crypto=False)
    cast.enrol(map(cast.identity, range(len(folders))), store, home.coordinator_key())
    return list(map(cast.blueprint, range(len(folders))))


def _population(data: Population | Path | str, task: Task | QueryTask) -> Folders | Population:
    if not isinstance(data, Population):
        return Folders(device_folders(Path(data), task))
    require(
        isinstance(task, Task) and not task.data.features,
        "A population gives arrays, and this task reads columns. Give it a folder of devices with CSV files.",
    )
    require(
        data.devices >= task.cohort.min_devices,
        f"The population has {data.devices} devices, and a round needs {task.cohort.min_devices}. Add more.",
    )
    return data


def _pool(population: Folders | Population, workers: int | None, cluster: str | None) -> Pool:
    if cluster is not None:
        require(workers is None, "With --cluster, all of its workers are used. Leave --workers out.")
        from coordinator.cluster import ClusterPool

        return ClusterPool(cluster, patience=WORKER_WAIT_SECONDS)
    require(workers is None or workers >= 1, f"`workers` must be at least 1, not {workers}.")
    processes = workers or (cores() if isinstance(population, Folders) else 1)
    return LocalPool(min(processes, population.devices))


def _even_share(task: Task | QueryTask, pool: Pool, population: Folders | Population) -> int:
    """A cluster's cores aren't ours to borrow, and a population's function may not be safe on threads."""
    if isinstance(task, Task) and isinstance(pool, LocalPool) and isinstance(population, Folders):
        return math.ceil(min(task.cohort.invitations, population.devices) / len(pool.workers))
    return population.devices


def _cast(
    home: Home,
    task: Task | QueryTask,
    population: Folders | Population,
    entropy: Entropy,
    *,
    skip_crypto: bool,
) -> Cast:
    token = token_for(home, task, population.devices, entropy)
    settings = task.simulation if isinstance(task, Task) else SimulationSettings()
    return Cast(entropy(KEY_BYTES), population, task.data.name, token, settings, skip_crypto)
