"""Measures what a device gives up: disk, memory, traffic and CPU. MNIST is the folder of MNIST's four files.

Agents watch their conditions and talk to the embedded broker over mutual TLS. One reads this machine,
and one reads stand-ins for Termux's commands, which cost less than a phone's real ones. They idle, then train
the 2NN on 600 images. Flower's client is `start_client` over plain gRPC, not a SuperNode. Needs Linux.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from benchmarking.examples import FOLDER, ROOT, deal_mnist, example
from benchmarking.fleet import wait_for_agents, wait_for_round
from benchmarking.flower import FlowerFleet
from benchmarking.install import disk_use, install_device
from benchmarking.meters import Traffic, cpu_seconds, resident_mib, tcp_traffic
from benchmarking.peers import peers_option, python_of
from benchmarking.tables import show_table
from benchmarking.tls_fleet import tls_fleet

from coordinator.simulation.local_fleet import token_for
from coordinator.store.store import Store
from coordinator.submission import Submission

sys.path.append(str(ROOT))
from tests.eligibility.phone import Phone

MIB = 2**20
HEADER_BYTES = 20 + 32  # IPv4, and TCP with timestamps. The link's own framing comes on top.
ROUNDS = 20
SETTLE_SECONDS = 5
INSTALL_TARGET_MIB = 215
TARGETS = {
    "Idle: MiB resident": 60,
    "Idle: % of a core, with the commands that it runs": 0.2,
    "Idle: bytes of TCP payload a minute": 1000,
    "Idle: packets a minute": "",
    "Idle: bytes a minute with IP and TCP headers": "",
    "Training: peak MiB resident": 100,
    "Just after training: MiB resident": "",
    "Idle again: MiB resident": 80,
}
# Every condition is still read, but a busy machine or a laptop's battery can't hold up the benchmark.
LENIENT_SETTINGS = """[eligibility]
max_cpu_percent = 100
max_cpu_celsius = 110
require_charging = false
min_battery_percent = 0
allow_metered = true
allow_unknown_link = true
"""


# Idle devices' process ids by name, and a function that has them train.
Contender = tuple[dict[str, int], Callable[[], object]]


@contextmanager
def edgefed_devices(folder: Path, submission: Submission, data: list[Path]) -> Iterator[Contender]:
    with tls_fleet(folder, "embedded") as fleet, Store(fleet.home.path) as store:
        linux, termux, third = fleet.enrol(
            token_for(fleet.home, submission.task, len(data), os.urandom), data
        )
        linux.settings_file.write_text(LENIENT_SETTINGS)
        phone = Phone(folder / "phone").environment()
        devices = {
            "edgefed, Linux": fleet.run_agent(linux).handle.pid,
            "edgefed, Termux stand-ins": fleet.run_agent(termux, **phone).handle.pid,
        }
        fleet.run_agent(third, "--always")  # Masking takes three.
        wait_for_agents(fleet)
        yield devices, lambda: wait_for_round(fleet, store, submission.store(store), ROUNDS)


@contextmanager
def flower_device(folder: Path, submission: Submission, data: Path) -> Iterator[Contender]:
    with FlowerFleet(folder) as fleet:

        def train() -> None:
            fleet.begin()
            for _ in range(ROUNDS):
                fleet.next_report()

        fleet.serve(submission, devices=1)
        (client,) = fleet.run_clients([data])
        yield {"Flower": client}, train


def while_idle(processes: list[int], seconds: int) -> list[list[float]]:
    time.sleep(SETTLE_SECONDS)
    before = [(process, cpu_seconds([process]), tcp_traffic([process])) for process in processes]
    time.sleep(seconds)
    return [idle_figures(*start, seconds) for start in before]


def idle_figures(process: int, cpu_before: float, before: Traffic, seconds: int) -> list[float]:
    after = tcp_traffic([process])
    if after.connections != before.connections:
        raise click.ClickException("An idle device reconnected, so some of its traffic went uncounted.")
    payload = after.bytes_up + after.bytes_down - before.bytes_up - before.bytes_down
    packets = after.packets - before.packets
    a_minute = [60 * count / seconds for count in (payload, packets, payload + HEADER_BYTES * packets)]
    return [resident_mib(process), 100 * (cpu_seconds([process]) - cpu_before) / seconds, *a_minute]


def after_training(processes: list[int], seconds: int) -> list[list[float]]:
    time.sleep(SETTLE_SECONDS)
    at_once = {process: [resident_mib(process, peak=True), resident_mib(process)] for process in processes}
    time.sleep(seconds)
    return [[*figures, resident_mib(process)] for process, figures in at_once.items()]


def running(mnist: Path, *, idle_seconds: int, peers: bool = True) -> dict[str, dict[str, float]]:
    """Each device's figures, under the labels of TARGETS."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        data = deal_mnist(mnist, Path(scratch, "mnist"), devices=3)
        submission = example("mnist_2nn", rounds=ROUNDS, devices_per_round=len(data))
        contenders = [stack.enter_context(edgefed_devices(Path(scratch), submission, data))]
        if peers:
            contenders.append(stack.enter_context(flower_device(Path(scratch), submission, data[0])))
        devices = {name: process for some, _ in contenders for name, process in some.items()}
        idle = while_idle(list(devices.values()), idle_seconds)
        for _, train in contenders:
            train()
        trained = after_training(list(devices.values()), idle_seconds)
    return {
        name: dict(zip(TARGETS, before + after, strict=True))
        for name, before, after in zip(devices, idle, trained, strict=True)
    }


def installs(*, peers: bool = True) -> dict[str, Counter[str]]:
    with TemporaryDirectory() as scratch:
        ours = {"edgefed[train]": disk_use(install_device(Path(scratch)))}
    return ours | ({"Flower with torch and Ray": disk_use(python_of("flower"))} if peers else {})


def show_installs(sizes: dict[str, Counter[str]]) -> None:
    def row(name: str) -> list[str]:
        largest = ", ".join(f"{entry} {size / MIB:.0f}" for entry, size in sizes[name].most_common(5))
        return [name, f"{sizes[name].total() / MIB:,.1f}", largest]

    show_table(
        "Disk blocks of site-packages with its bytecode, less pip and setuptools. Python isn't counted. "
        f"The target is {INSTALL_TARGET_MIB} MiB.",
        ["Install", "MiB", "Largest parts"],
        map(row, sizes),
    )


@click.command(help=__doc__)
@click.argument("mnist", type=FOLDER)
@peers_option
@click.option("--idle-seconds", type=click.IntRange(1), default=300, show_default=True)
@click.option("--install/--no-install", default=True, help="Whether to measure a fresh install too.")
def main(mnist: Path, peers: bool, idle_seconds: int, install: bool) -> None:
    if install:
        show_installs(installs(peers=peers))
    devices = running(mnist, idle_seconds=idle_seconds, peers=peers)
    show_table(
        f"Idle for {idle_seconds} s before and after {ROUNDS} rounds. Traffic counts both ways.",
        ["", "Target", *devices],
        (
            [label, target, *(f"{each[label]:,.{3 if each[label] < 1 else 1}f}" for each in devices.values())]
            for label, target in TARGETS.items()
        ),
    )


if __name__ == "__main__":
    main()
