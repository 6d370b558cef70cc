"""Measures edgefed beside each of its peers in one run, and prints one table.

IMAGES is the folder of Fashion-MNIST's four files. Run it on an idle Linux machine with Mosquitto.
"""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import bench_footprint
import bench_masking
import bench_round
import bench_simulation
import bench_step
import click
from benchmarking.examples import FOLDER
from benchmarking.tables import show_table

from coordinator.compression.fractions import SMALLEST_FRACTION

SETTINGS = """\
Flower 1.42, rounds and footprint: start_server and start_client over plain gRPC, which spares it the polling
  of a SuperNode. No masks, TLS or evaluation. Torch has one thread, its data in memory and no DataLoader.
Flower, masking: the SecAgg+ client's four stages alone, at the workflow's default ranges.
Flower, simulation: a Ray actor for each core, which keeps its model and data between calls.
pfl-research 0.6: a process for each core, its data as tensors in memory, and no evaluation.
torch 2.13: eager, or in channels-last where that is faster. onnxruntime-training 1.19.2: its own SGD.
edgefed: its defaults. Unmasked simulation has masking and compression off, and --skip-crypto."""


class Figure(NamedTuple):
    what: str
    ours: float
    peer: str
    theirs: float
    more_is_better: bool = False

    def row(self) -> list[str]:
        ratio = self.ours / self.theirs if self.more_is_better else self.theirs / self.ours
        return [self.what, _rounded(self.ours), self.peer, _rounded(self.theirs), f"{ratio:.2f}x"]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def a_round(images: Path) -> Iterator[Figure]:
    figures = bench_round.steady_figures(images)
    flower = figures.pop(bench_round.FLOWER)
    for label in ("Wall ms", "CPU ms, all processes", "kB up a device"):
        for name, ours in figures.items():
            what = f"Round of ten, {name.removeprefix('edgefed, ')}: {label}"
            yield Figure(what, ours[label], "Flower, unmasked", flower[label])


def masking(_: Path) -> Iterator[Figure]:
    flower = {
        graph[0] - 1: bench_masking.flower_milliseconds(*graph) for graph in bench_masking.FLOWER_GRAPHS
    }
    for fraction in (1, SMALLEST_FRACTION):
        what = f"Masking {fraction:.0%} of 1M values, 99 neighbours: CPU ms"
        ours = bench_masking.MaskedSum(fraction).run().device_milliseconds
        for neighbours, theirs in flower.items():
            yield Figure(what, ours, f"Flower, {neighbours} neighbours", theirs)


def simulation(images: Path) -> Iterator[Figure]:
    for model in bench_simulation.MODELS:
        figures = bench_simulation.speeds(images, model)
        for name, peer in bench_simulation.PAIRS:
            what = f"Simulating {model}, {name.removeprefix('edgefed, ')}: devices a second"
            yield Figure(what, figures[name].rate, peer, figures[peer].rate, more_is_better=True)


def steps(_: Path) -> Iterator[Figure]:
    results = [each.milliseconds for each in bench_step.step_times(batch_sizes=[10])]
    for times in results:
        times["torch, at its best"] = min(times["torch eager"], times["torch channels-last"])
    for peer in ("torch eager", "torch, at its best", "onnxruntime-training"):
        pairs = [(times["edgefed"], times[peer]) for times in results if peer in times]
        ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
        yield Figure(f"Step at batch 10, geometric mean of {len(pairs)} models: ms", ours, peer, theirs)


def footprint(images: Path) -> Iterator[Figure]:
    ours, flower = (sizes.total() / 2**20 for sizes in bench_footprint.installs().values())
    yield Figure("A device's install: MiB", ours, "Flower with torch and Ray", flower)
    figures = bench_footprint.running(images, idle_seconds=5)
    for label in ("Idle: MiB resident", "Training: peak MiB resident"):
        yield Figure(label, figures["edgefed, Linux"][label], "Flower's client", figures["Flower"][label])


PARTS = {
    "round": a_round,
    "masking": masking,
    "simulation": simulation,
    "steps": steps,
    "footprint": footprint,
}


@click.command(help=__doc__)
@click.argument("images", type=FOLDER)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
def main(images: Path, only: tuple[str, ...]) -> None:
    rows = [figure.row() for figure in chain.from_iterable(PARTS[part](images) for part in only)]
    show_table("A ratio above 1 favours edgefed.", ["What", "edgefed", "Peer", "Its figure", "Ratio"], rows)
    click.echo(SETTINGS)


if __name__ == "__main__":
    main()
