"""Simulation's speed: against Flower and pfl-research, on a million devices, and on a Dask cluster."""

import json
import logging
import os
import resource
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import numpy as np
import psutil
import torch
from benchmarking.examples import FOLDER, ROOT
from benchmarking.flower import ENVIRONMENT
from benchmarking.meters import cpu_seconds
from benchmarking.peers import python_of
from benchmarking.problems import Problem, Rows, lenet, read_images, two_nn
from benchmarking.tables import show_table

from coordinator import Population, simulate
from coordinator.compression.settings import CompressionSettings
from coordinator.pool import cores
from coordinator.privacy_settings import PrivacySettings
from coordinator.simulation import dealing
from coordinator.simulation.processes import free_port
from coordinator.submission import prepare

PEER = ROOT / "tools" / "bench_simulation_peer.py"
DEVICES, COHORT, ROUNDS, WARM_UP = 100, 20, 20, 3
MODELS = {"2NN": (two_nn, (784,), 10), "LeNet": (lenet, (1, 28, 28), 32)}
UNMASKED, MASKED, PFL, FLOWER = "edgefed, unmasked", "edgefed, masked", "pfl-research", "Flower"
PAIRS = [(UNMASKED, PFL), (UNMASKED, FLOWER), (MASKED, PFL)]
TURNS = [MASKED, FLOWER, *[UNMASKED, PFL] * 3]
"""The closest pair take turns, since a machine's speed drifts. The median turn counts."""
PEERS_WORK = {
    "privacy": PrivacySettings(masking=False),
    "compression": CompressionSettings(name="none"),
    "skip_crypto": True,
}
"""They neither mask, compress nor encrypt."""

Timing = tuple[list[float], float]
"""When each round finished, and the final model's accuracy."""


class Speed(NamedTuple):
    rate: float
    cpu_seconds: float
    """Of all processes, for each device."""
    accuracy: float


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("fashion", type=FOLDER)
@click.option("--model", "models", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--only", default="", help="Just the systems whose name holds this.")
def peers(fashion: Path, models: list[str], only: str) -> None:
    """Devices a second in the median round, after three to warm up. Every system may use every core."""
    for model in models:
        figures = speeds(fashion, model, only)
        best = max((figures[name].rate for name in (PFL, FLOWER) if name in figures), default=np.nan)
        show_table(
            f"{model}: {COHORT} devices a round, 600 images each, one epoch in batches of {MODELS[model][2]}",
            ["System", "Devices a second", "Against the faster peer", "CPU ms a device", "Test accuracy"],
            (
                [name, f"{rate:.0f}", f"{rate / best:.2f}x", f"{1000 * cpu:.1f}", f"{accuracy:.1%}"]
                for name, (rate, cpu, accuracy) in figures.items()
            ),
        )


def speeds(fashion: Path, model: str, only: str = "") -> dict[str, Speed]:
    with TemporaryDirectory() as scratch:
        problem = _problem(folder := Path(scratch), fashion, model, rounds=ROUNDS, devices_per_round=COHORT)
        launch = f"-m torch.distributed.run --nproc-per-node {cores()} --master-addr 127.0.0.1"
        systems: dict[str, Callable[[], Timing]] = {
            MASKED: partial(_ours, problem, skip_crypto=False),
            UNMASKED: partial(_ours, problem, **PEERS_WORK),
            PFL: partial(_peer, folder, "pfl", *launch.split(), "--master-port", free_port()),
            FLOWER: partial(_peer, folder, "flower"),
        }
        turns = [(name, _measure(systems[name])) for name in TURNS if only in name]
    return {name: statistics.median_low(speed for each, speed in turns if each == name) for name, _ in turns}


@main.command()
@click.argument("fashion", type=FOLDER)
@click.option("--devices", default=1_000_000, show_default=True)
@click.option("--rounds", default=50, show_default=True)
def population(fashion: Path, devices: int, rounds: int) -> None:
    """The 2NN, masked, on 20 devices a round, each of which draws 100 images when it is chosen."""
    (x, y), built = read_images(fashion, "t10k"), []

    def build(device: int) -> Rows:
        built.append(device)
        rows = np.random.default_rng(device).choice(len(y), 100)
        return x[rows], y[rows]

    with TemporaryDirectory() as scratch:
        problem = Problem(
            Path(scratch),
            two_nn(),
            "cross_entropy",
            [],
            (x, y),
            rounds=rounds,
            devices_per_round=20,
            learning_rate=0.1,
        )
        submission, began = prepare(problem.task, problem.model, source="the benchmark"), time.process_time()
        simulate(submission, Population(devices, build), scratch, seed=0, quiet=True)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row = [f"{devices:,}", len(set(built)), f"{time.process_time() - began:.1f}", f"{peak:.0f}"]
    show_table(
        f"{rounds} rounds", ["Population", "Devices built", "CPU seconds", "Peak MiB, with torch"], [row]
    )


@main.command()
@click.argument("fashion", type=FOLDER)
@click.option("--rounds", default=7, show_default=True)
@click.option("--epochs", default=10, show_default=True)
def cluster(fashion: Path, rounds: int, epochs: int) -> None:
    """LeNet, masked, on 20 devices: here, on one Dask worker, on two, and on two of which one is killed."""
    with TemporaryDirectory() as scratch:
        training = {"rounds": rounds, "epochs": epochs, "devices_per_round": 20}
        problem, rows = _problem(Path(scratch), fashion, "LeNet", devices=20, **training), []
        with _round_ends() as finished:
            local = problem.run(0, skip_crypto=False).model
        rows.append([f"{cores()} local processes", f"{_round_seconds(finished):.2f}", "", ""])
        for name, workers, kill in (
            ("1 worker", 1, False),
            ("2 workers", 2, False),
            ("2, one killed", 2, True),
        ):
            with _dask(workers) as (address, processes), _round_ends() as finished:
                if kill:
                    threading.Thread(target=_kill_after, args=(processes[0], finished), daemon=True).start()
                model = problem.run(0, skip_crypto=False, cluster=address).model
            longest = max(np.diff(finished))
            rows.append([name, f"{_round_seconds(finished):.2f}", f"{longest:.2f}", model == local])
    show_table(cluster.help, ["Where", "Median round, s", "Longest, s", "Same model"], rows)


def _problem(folder: Path, fashion: Path, model: str, devices: int = DEVICES, **training: int) -> Problem:
    build, shape, batch_size = MODELS[model]
    (x, y), test = (
        (x.reshape(-1, *shape), y) for x, y in map(partial(read_images, fashion), ("train", "t10k"))
    )
    hands = dealing.iid(len(y), DEVICES, np.random.default_rng(0))[:devices]
    problem = Problem(
        folder / "devices",
        build(),
        "cross_entropy",
        [(x[hand], y[hand]) for hand in hands],
        test,
        batch_size=batch_size,
        learning_rate=0.05,
        over_selection=1,
        **training,
    )
    torch.save(build(), folder / "module.pt")
    np.savez(folder / "test.npz", x=test[0], y=test[1])
    (folder / "settings.json").write_text(json.dumps(asdict(problem.task.training) | {"cores": cores()}))
    return problem


def _ours(problem: Problem, **options: object) -> Timing:
    with _round_ends() as finished:
        return finished, problem.run(0, **options).accuracy


def _peer(folder: Path, name: str, *launcher: object) -> Timing:
    # Without this file, Ray asks cloud metadata addresses where it runs, even with usage reports off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    loopback = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    own = {"HOME": str(folder), "PYTHONPATH": str(PEER.parent)}
    done = subprocess.run(
        [python_of(name), *map(str, launcher), PEER, name, folder],
        env=os.environ | ENVIRONMENT | loopback | own,
        capture_output=True,
        text=True,
    )
    if done.returncode or not (path := folder / "outcome.json").exists():
        raise click.ClickException(f"{name} failed:\n{done.stderr[-3000:]}")
    outcome = json.loads(path.read_text())
    path.unlink()
    return outcome["finished"], outcome["accuracy"]


def _measure(run: Callable[[], Timing]) -> Speed:
    samples, over, own = [], threading.Event(), psutil.Process()

    def sample() -> None:
        while not over.wait(0.25):
            with suppress(psutil.Error, OSError):
                used = cpu_seconds(each.pid for each in [own, *own.children(recursive=True)])
                samples.append((time.time(), used - time.thread_time()))

    (sampler := threading.Thread(target=sample)).start()
    try:
        finished, accuracy = run()
    finally:
        over.set()
        sampler.join()
    times, used = np.array([each for each in samples if finished[WARM_UP - 1] <= each[0] <= finished[-1]]).T
    rounds = np.interp(times, finished, range(len(finished)))
    return Speed(COHORT / _round_seconds(finished), np.ptp(used) / np.ptp(rounds) / COHORT, accuracy)


def _round_seconds(finished: list[float]) -> float:
    return statistics.median(np.diff(finished[WARM_UP - 1 :]))


@contextmanager
def _round_ends() -> Iterator[list[float]]:
    """From the coordinator's log."""
    finished, log = [], logging.getLogger("coordinator.rounds.training")

    def note(record: logging.LogRecord) -> bool:
        if "round %d of %d" in record.msg:
            finished.append(record.created)
        return record.levelno > logging.INFO

    log.setLevel(logging.INFO)
    log.addFilter(note)
    try:
        yield finished
    finally:
        log.removeFilter(note)


@contextmanager
def _dask(workers: int) -> Iterator[tuple[str, list[subprocess.Popen]]]:
    from distributed import Client

    port = free_port()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["worker", address, "--nthreads", "1", "--no-nanny"]] * workers + [
        ["scheduler", "--port", str(port)]
    ]
    processes = [subprocess.Popen([*dask, *each, *local], stderr=subprocess.DEVNULL) for each in commands]
    try:
        with Client(address) as client:
            client.wait_for_workers(workers, timeout=60)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _kill_after(process: subprocess.Popen, finished: list[float]) -> None:
    while len(finished) < 2:
        time.sleep(0.1)
    time.sleep(0.5)
    process.kill()


if __name__ == "__main__":
    main()
