"""Measures what size costs `edgefed serve`, over Mosquitto and the fleet's TLS on loopback. It needs Linux.

The devices of `sum`, `rounds` and `fleet` run the agent's code in this process.
Each command fails if it misses its goal.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from hashlib import file_digest, sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from unittest.mock import patch

import click
import numpy as np
import onnx
from benchmarking.meters import cpu_seconds, resident_mib
from benchmarking.swarm import PATIENCE_SECONDS, Swarm, allow_many_connections, enrol
from benchmarking.tables import show_table
from benchmarking.tls_fleet import edgefed, running_mosquitto, tls_fleet, wait_until
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from coordinator.simulation.processes import ProcessFleet, free_port
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow
from coordinator.submission import read_submission
from edge_agent.core.identity import keys
from edge_agent.core.masking import member
from edge_agent.core.protocol.chunks import CHUNK_BYTES
from edge_agent.core.protocol.session import HEARTBEAT_SECONDS
from edge_agent.core.protocol.token import Token
from tests.tasks import Regression, linear_model

PATIENT = {"reply_timeout": 600, "upload_timeout": 1200, "train_timeout": 1200, "over_selection": 1}
"""The devices share one thread."""


@dataclass
class Bench:
    fleet: ProcessFleet
    store: Store
    swarm: Swarm

    @property
    def server(self) -> int:
        return self.fleet.server.handle.pid

    def connect(self, secrets: list[bytes], problem: Regression) -> None:
        self.swarm.join(secrets, problem.devices)
        self.swarm.run(lambda: self.store.devices.count(DeviceRow.online) >= len(secrets))

    def run_to(self, task: str, number: int) -> None:
        def reached() -> bool:
            self.fleet.require_serving()
            row = self.store.tasks.get(task)
            check(row.state in ("running", "finished"), f"The task is {row.state}: {row.detail}")
            return row.round >= number

        self.swarm.run(reached)

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.swarm.run(lambda: time.monotonic() >= end)


@contextmanager
def bench() -> Iterator[tuple[Path, Bench]]:
    allow_many_connections()
    with (
        TemporaryDirectory(prefix="edgefed-bench-") as scratch,
        tls_fleet(Path(scratch), "mosquitto") as fleet,
        Store(fleet.home.path) as store,
        Swarm(fleet.home) as swarm,
    ):
        yield Path(scratch), Bench(fleet, store, swarm)


@contextmanager
def sparing_the_devices() -> Iterator[None]:
    """They check each signature once between them, and leave out the pairwise masks, which would cancel.

    Each still adds its own mask. What the coordinator receives and does is the same.
    """
    apply_masks = member.apply_masks
    with (
        patch.object(member, "pair_mask", lambda *_: (b"", 0)),
        patch.object(member, "apply_masks", lambda vector, masks: apply_masks(vector, masks[:1])),
        patch.object(keys, "Ed25519PublicKey", _RememberingKey),
    ):
        yield


@dataclass(frozen=True)
class _RememberingKey:
    public: bytes

    @classmethod
    def from_public_bytes(cls, public: bytes) -> "_RememberingKey":
        return cls(public)

    @cache  # noqa: B019
    def verify(self, signature: bytes, statement: bytes) -> None:
        Ed25519PublicKey.from_public_bytes(self.public).verify(signature, statement)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise click.ClickException(otherwise)


def show(title: str, figures: dict[str, str]) -> None:
    show_table(title, ("Figure", "Measured"), figures.items())


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("sum")
@click.option("--devices", type=click.IntRange(4), default=1000, show_default=True)
def one_sum(devices: int) -> None:
    """One masked round of a model with a million values, uncompressed. The devices take about 10 MB each."""
    with bench() as (folder, site), sparing_the_devices():
        problem = Regression(folder, [2] * 4, features=999, outputs=1000)
        problem.start = np.zeros_like(problem.start)  # It compresses, which spares the devices' memory.
        onnx.save(linear_model(problem.start), folder / "model.onnx")
        site.connect(enrol(site.fleet.home, site.store, devices), problem)
        settings = {"rounds": 1, "devices_per_round": devices, "min_devices": devices} | PATIENT
        file = problem.task(**settings, tables={"compression": {"name": "none"}})
        before, cpu = resident_mib(site.server), cpu_seconds([site.server])
        site.run_to(task := read_submission(file).store(site.store), 1)
        peak, cpu = resident_mib(site.server, peak=True), cpu_seconds([site.server]) - cpu
        problem.assert_matches(site.store.tasks.weights(task)[1], [[index % 4 for index in range(devices)]])
        [row] = site.store.tasks.rounds(task)
    figures = {
        "Updates summed": f"{row.devices}, {row.bytes_up / 1e6:.0f} MB in all",
        "Memory before the task": f"{before:.0f} MiB",
        "Peak memory": f"{peak:.0f} MiB",
        "CPU": f"{cpu:.1f} s",
    }
    show("One masked sum, equal to numpy's", figures)
    check(peak <= 200, "That misses the goal of 200 MiB.")


@main.command()
@click.option("--rounds", type=click.IntRange(100), default=2000, show_default=True)
def rounds(rounds: int) -> None:
    """A long task, with three devices and 10,000 values."""
    with bench() as (folder, site):
        problem = Regression(folder, [20] * 3, features=199, outputs=50)
        site.connect(enrol(site.fleet.home, site.store, 3), problem)
        task = read_submission(problem.task(rounds=rounds + 100, learning_rate=0.001)).store(site.store)
        memory = {}
        for number in (1, rounds // 10, rounds // 2, rounds):
            site.run_to(task, number)
            memory[site.store.tasks.get(task).round] = resident_mib(site.server)
        stored = site.store.files.total_bytes()
    first, *_, last = memory.values()
    figures = {f"Memory at round {number}": f"{mib:.1f} MiB" for number, mib in memory.items()}
    show(
        "A long task",
        figures | {"Growth": f"{last / first - 1:.1%}", "Models stored": f"{stored / 1e3:.0f} kB"},
    )
    check(last < 1.05 * first, "That misses the goal of 5%.")


@main.command()
@click.option("--connected", type=click.IntRange(100), default=3000, show_default=True)
@click.option("--enrolled", type=click.IntRange(100), default=100_000, show_default=True)
def fleet(connected: int, enrolled: int) -> None:
    """A large fleet: idle for a heartbeat, and then with rounds of 50 devices while `status` is asked."""
    with bench() as (folder, site):
        problem, server = Regression(folder, [20] * 4, features=199, outputs=50), [site.server]
        secrets = enrol(site.fleet.home, site.store, enrolled)[:: enrolled // connected][:connected]
        site.wait(3)
        alone, memory = _idle_cost(site, 5), resident_mib(site.server)
        cpu = cpu_seconds(server)
        site.connect(secrets, problem)
        cpu, memory = cpu_seconds(server) - cpu, resident_mib(site.server) - memory
        idle = _idle_cost(site, HEARTBEAT_SECONDS)
        task = read_submission(problem.task(rounds=100_000, devices_per_round=50)).store(site.store)
        site.run_to(task, 2)
        first, working, seconds = site.store.tasks.get(task).round, cpu_seconds(server), []
        (asker := Thread(target=_time_status, args=(site.fleet, seconds))).start()
        site.swarm.run(lambda: not asker.is_alive())
        done, working = site.store.tasks.rounds(task, after=first), cpu_seconds(server) - working
        check(bool(done) and site.store.devices.count(DeviceRow.online) == connected, "The fleet faltered.")
        disk, total = (site.fleet.home.path / "edgefed.db").stat().st_size, resident_mib(site.server)
    figures = {
        "Database, for each enrolled": f"{disk / enrolled:.0f} B",
        "Memory": f"{total:.0f} MiB",
        "Memory, for each connected": f"{1024 * memory / connected:.1f} KiB",
        "CPU to connect each": f"{1000 * cpu / connected:.2f} ms",
        "CPU with none connected": f"{alone:.2%} of a core",
        "CPU with all idle": f"{idle:.2%} of a core",
        "Rounds while `status` was asked": f"{len(done)}, a median of "
        f"{statistics.median(row.seconds for row in done):.2f} s",
        "CPU for each round": f"{1000 * working / len(done):.0f} ms",
        "`edgefed status`": f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s",
    }
    show(f"{connected} connected of {enrolled} enrolled", figures)
    check(max(seconds) < 1, "That misses the goal of a second.")


def _idle_cost(site: Bench, seconds: float) -> float:
    before, began = cpu_seconds([site.server]), time.monotonic()
    site.wait(seconds)
    return (cpu_seconds([site.server]) - before) / (time.monotonic() - began)


def _time_status(fleet: ProcessFleet, seconds: list[float]) -> None:
    for _ in range(15):
        began = time.monotonic()
        edgefed(fleet, "status")
        seconds.append(time.monotonic() - began)


@main.command()
@click.option("--megabytes", type=click.IntRange(20), default=500, show_default=True)
def release(megabytes: int) -> None:
    """A large model goes to a real agent. The broker, which refuses larger messages, is killed midway."""
    with TemporaryDirectory(prefix="edgefed-bench-") as scratch:
        folder, port, limit = Path(scratch), free_port(), CHUNK_BYTES + 128  # With its topic and headers.
        config, model = folder / "mosquitto.conf", folder / "model.onnx"
        settings = ("allow_anonymous true", "set_tcp_nodelay true", f"max_packet_size {limit}")
        config.write_text("\n".join([f"listener {port} 127.0.0.1", *settings, ""]))
        onnx.save(
            linear_model(np.random.default_rng(0).standard_normal((megabytes * 25, 10_000), "f")), model
        )
        (folder / "device").mkdir()
        with ProcessFleet(folder, broker=f"mqtt://127.0.0.1:{port}") as fleet:
            with running_mosquitto(config):
                fleet.serve()
                [home] = fleet.enrol(Token.parse(edgefed(fleet, "invite")), [folder / "device"])
                fleet.run_agent(home, "--always")
                edgefed(fleet, "release", model, "--name", "large", "--stages", 100, "--no-gate")
                began, cpu = time.monotonic(), cpu_seconds([fleet.server.handle.pid])
                wait_until(
                    fleet,
                    "the download",
                    lambda: _downloaded(home.models) > 400_000 * megabytes,
                    PATIENCE_SECONDS,
                )
            at_restart, installed = _downloaded(home.models), home.models / "large.onnx"
            check(not installed.exists(), "The model was there before the broker was killed.")
            with running_mosquitto(config):
                wait_until(fleet, "the install", installed.exists, PATIENCE_SECONDS)
            seconds, cpu = time.monotonic() - began, cpu_seconds([fleet.server.handle.pid]) - cpu
            peak = resident_mib(fleet.server.handle.pid, peak=True)
        check(_digest(installed) == _digest(model), "The device's model differs.")
        figures = {
            "Installed, with the same hash": f"{installed.stat().st_size / 1e6:.0f} MB in {seconds:.0f} s",
            "Broker killed after": f"{at_restart / 1e6:.0f} MB",
            "Peak memory": f"{peak:.0f} MiB",
            "CPU": f"{cpu:.1f} s",
        }
    show("A large release across a broker restart", figures)


def _downloaded(models: Path) -> int:
    return sum(path.stat().st_size for path in models.glob(".shelf/*.download/*"))


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return file_digest(file, sha256).digest()


if __name__ == "__main__":
    main()
