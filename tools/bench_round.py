"""Times edgefed's masked round beside Flower's unmasked one. MNIST is the folder of MNIST's four files.

Ten processes on loopback each train the 2NN on 600 images, for one epoch at batch 10, from the same weights.
A round runs from the end of one to the end of the next, and CPU time is that of every process. Needs Linux.
Neither side uses TLS, though edgefed still seals its own messages.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import click
import psutil
from benchmarking.examples import FOLDER, ROOT, deal_mnist, example, mnist_accuracy
from benchmarking.fleet import enrolled_fleet, wait_for_agents, wait_for_round
from benchmarking.flower import FlowerFleet
from benchmarking.meters import Traffic, cpu_seconds, event_loop_threads, tcp_traffic, thread_cpu_seconds
from benchmarking.peers import peers_option
from benchmarking.tables import show_table

from coordinator.compiler import with_weights
from coordinator.submission import Submission

sys.path.append(str(ROOT))
from tests.mosquitto import PROGRAM, mosquitto

DEVICES = 10
FLOWER = "Flower"
BROKERS, ROUNDS, WARM_UP = ("mosquitto", "embedded"), 40, 15

# CPU seconds so far, by role.
Usage = dict[str, float]
# CPU time is read after these rounds: the first, the last of the warm-up, and the last.
Marks = tuple[int, int, int]


@dataclass(frozen=True)
class Setup:
    submission: Submission
    devices: list[Path]
    marks: Marks


@dataclass(frozen=True)
class Run:
    rounds: list[dict[str, Any]]
    usage: list[tuple[int, Usage]]
    """For each mark, the round after which it was really read, and the reading."""
    traffic: Traffic
    model: bytes


def run_flower(setup: Setup, folder: Path) -> Run:
    with FlowerFleet(folder) as fleet:
        fleet.serve(setup.submission, DEVICES)
        clients = fleet.run_clients(setup.devices)
        fleet.begin()
        rounds, usage = [], []
        for mark in setup.marks:
            rounds += [fleet.next_report() for _ in range(mark - len(rounds))]
            roles = {"agents": cpu_seconds(clients), "coordinator": cpu_seconds([fleet.server.pid])}
            usage.append((mark, roles | {"broker": 0}))
        model = with_weights(setup.submission.compiled.model, fleet.final_weights())
        return Run(rounds, usage, tcp_traffic(clients), model)


def run_edgefed(setup: Setup, folder: Path, *, embedded: bool) -> Run:
    with ExitStack() as stack:
        url = None if embedded else stack.enter_context(mosquitto(folder))
        fleet, store, homes = stack.enter_context(
            enrolled_fleet(folder, setup.submission.task, setup.devices, broker=url)
        )
        agents = [fleet.run_agent(home, "--always").handle.pid for home in homes]
        wait_for_agents(fleet)
        read_usage = usage_meter(agents, fleet.server.handle.pid)
        task_id = setup.submission.store(store)
        usage = [(wait_for_round(fleet, store, task_id, mark), read_usage()) for mark in setup.marks]
        model = with_weights(store.tasks.model(task_id), store.tasks.weights(task_id)[1])
        return Run([vars(row) for row in store.tasks.rounds(task_id)], usage, tcp_traffic(agents), model)


def usage_meter(agents: list[int], coordinator: int) -> Callable[[], Usage]:
    """The embedded broker is a thread of the coordinator's, and Mosquitto is a child of this process."""
    brokers = [child.pid for child in psutil.Process().children() if child.name() == "mosquitto"]
    threads = [] if brokers else event_loop_threads(coordinator)
    if not (brokers or threads):
        click.echo("The broker's thread wasn't found, so its time counts as the coordinator's.", err=True)

    def read() -> Usage:
        embedded = thread_cpu_seconds(threads)
        return {
            "agents": cpu_seconds(agents),
            "coordinator": cpu_seconds([coordinator]) - embedded,
            "broker": cpu_seconds(brokers) + embedded,
        }

    return read


def per_round(run: Run, mark: int) -> dict[str, float]:
    """Means over the rounds after that mark."""
    (first, before), (last, after) = run.usage[mark], run.usage[-1]
    rounds = run.rounds[first:last]
    cpu = {f"CPU ms: {role}": 1000 * (after[role] - before[role]) / len(rounds) for role in after}
    return {
        "Wall ms": 1000 * (rounds[-1]["finished"] - run.rounds[first - 1]["finished"]) / len(rounds),
        "CPU ms, all processes": sum(cpu.values()),
        **cpu,
        "kB up a device": sum(row["bytes_up"] for row in rounds) / len(rounds) / DEVICES / 1000,
        "kB down a device": sum(row["bytes_down"] for row in rounds) / len(rounds) / DEVICES / 1000,
    }


def whole_run(run: Run, dealt: Path) -> dict[str, float]:
    """Each server counts its own messages. The kernel's count checks that, with MQTT's or gRPC's share."""
    up, down = (count / len(run.rounds) / DEVICES / 1000 for count in run.traffic[:2])
    return {
        "TCP kB up a device and round": up,
        "TCP kB down a device and round": down,
        "Devices a round": sum(row["devices"] for row in run.rounds) / len(run.rounds),
        "Final test accuracy, %": 100 * mnist_accuracy(run.model, dealt),
    }


def show(title: str, columns: dict[str, dict[str, float]]) -> None:
    def cell(name: str, label: str) -> str:
        value, peer = columns[name][label], columns.get(FLOWER, {}).get(label)
        return f"{value:,.1f}" + (f" ({peer / value:.2f}x)" if peer and value and name != FLOWER else "")

    labels = next(iter(columns.values()))
    show_table(title, ["", *columns], ([label, *(cell(name, label) for name in columns)] for label in labels))


def show_runs(runs: dict[str, Run], dealt: Path, marks: Marks) -> None:
    if FLOWER in runs:
        click.echo("In brackets: Flower's figure divided by edgefed's.\n")
    for mark, title in ((1, "The steady state"), (0, "All rounds after the first")):
        columns = {name: per_round(run, mark) for name, run in runs.items()}
        show(f"{title}: the mean of rounds {marks[mark] + 1} to {marks[-1]}.", columns)
    show("The whole run.", {name: whole_run(run, dealt) for name, run in runs.items()})


def contenders(peers: bool, brokers: tuple[str, ...]) -> dict[str, Callable[[Setup, Path], Run]]:
    if "mosquitto" in brokers and not PROGRAM:
        raise click.ClickException("Mosquitto isn't installed. Install it, or pass `--broker embedded`.")
    ours = {f"edgefed, {broker}": partial(run_edgefed, embedded=broker == "embedded") for broker in brokers}
    return ({FLOWER: run_flower} if peers else {}) | ours


@contextmanager
def measured(
    mnist: Path, peers: bool, brokers: tuple[str, ...], marks: Marks
) -> Iterator[tuple[dict[str, Run], Path]]:
    """Each contender's run, and the folder of the dealt images."""
    entrants = contenders(peers, brokers)
    with TemporaryDirectory() as scratch:
        dealt = Path(scratch, "mnist")
        setup = Setup(
            example("mnist_2nn", rounds=marks[-1]), deal_mnist(mnist, dealt, devices=DEVICES), marks
        )
        yield {name: measure(setup, Path(mkdtemp(dir=scratch))) for name, measure in entrants.items()}, dealt


def steady_figures(mnist: Path) -> dict[str, dict[str, float]]:
    with measured(mnist, True, BROKERS, (1, WARM_UP, ROUNDS)) as (runs, _):
        return {name: per_round(run, 1) for name, run in runs.items()}


@click.command(help=__doc__)
@click.argument("mnist", type=FOLDER)
@peers_option
@click.option(
    "--broker",
    "brokers",
    type=click.Choice(BROKERS),
    multiple=True,
    default=BROKERS,
    show_default=True,
)
@click.option("--rounds", type=click.IntRange(2), default=ROUNDS, show_default=True)
@click.option(
    "--warm-up", type=click.IntRange(1), default=WARM_UP, show_default=True, help="Rounds not yet steady."
)
def main(mnist: Path, peers: bool, brokers: tuple[str, ...], rounds: int, warm_up: int) -> None:
    if warm_up >= rounds:
        raise click.UsageError("--rounds must be above --warm-up.")
    with measured(mnist, peers, brokers, marks := (1, warm_up, rounds)) as (runs, dealt):
        show_runs(runs, dealt, marks)


if __name__ == "__main__":
    main()
