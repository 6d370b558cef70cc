"""What each strategy is for, measured: skewed data, bad devices, stragglers, personal models and clusters.

Every run has the default compression, and masks wherever its strategy allows. They are left out of the
arithmetic, as by `simulate --skip-crypto`, which changes no result.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from benchmarking.curves import Point, watching
from benchmarking.problems import Problem, Rows, deal_dirichlet, lenet, read_images, two_nn
from benchmarking.tables import show_table

from coordinator.compiler import inspect_model
from coordinator.privacy_settings import PrivacySettings
from coordinator.simulation import dealing
from coordinator.simulation_settings import SimulationSettings, Span
from coordinator.task import EvaluationSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import EdgefedError
from edge_agent.training.inference import InferenceModel

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
PUBLISHED = {"fedavg": 88.09, "fedprox": 88.15, "scaffold": 88.44, "fednova": 88.22}
"""Flower's replication of NIID-Bench."""


@click.group(help=__doc__)
@click.argument("images", type=FOLDER)
@click.pass_context
def main(context: click.Context, images: Path) -> None:
    context.obj = Source(images, Path(context.with_resource(TemporaryDirectory())))


class Source:
    def __init__(self, images: Path, scratch: Path) -> None:
        self.train, self.test, self.scratch = (
            read_images(images, "train"),
            read_images(images, "t10k"),
            scratch,
        )

    def dealt(self, *, shards: bool = False, devices: int = 100) -> list[Rows]:
        (x, y), random = self.train, np.random.default_rng(0)
        hands = dealing.shards(y, devices, random, each=2) if shards else dealing.iid(len(y), devices, random)
        return [(x[hand], y[hand]) for hand in hands]

    def two_nn(self, devices: list[Rows], **training: float) -> Problem:
        training = {"learning_rate": 0.1} | training
        return Problem(self.scratch, two_nn(), "cross_entropy", devices, self.test, **training)


def curve(problem: Problem, *, until: float = 2, seed: int = 0, **tables: object) -> list[Point]:
    with (
        watching(problem.test, until=until) as points,
        suppress(EdgefedError),
    ):  # A task that pauses has failed.
        problem.run(seed, workers=1, **tables)
    return points


@main.command()
@click.pass_obj
def shards(source: Source) -> None:
    """On MNIST: the rounds that the 2NN takes to 97%, with two labels a device."""
    last = curve(source.two_nn(source.dealt(shards=True), rounds=664), until=0.97)[-1]
    click.echo(f"{last.accuracy:.2%} at round {last.round}")


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(PUBLISHED)))
@click.option("--rounds", type=click.IntRange(10), default=50, show_default=True)
@click.pass_obj
def cells(source: Source, names: tuple[str, ...], rounds: int) -> None:
    """On Fashion-MNIST: NIID-Bench's LeNet cells. Each is about 470,000 steps."""
    train, test = ((x.reshape(-1, 1, 28, 28), y) for x, y in (source.train, source.test))
    training = {
        "rounds": rounds,
        "epochs": 10,
        "batch_size": 64,
        "learning_rate": 0.01,
        "momentum": 0.9,
        "weight_decay": 1e-5,
    }
    problem = Problem(
        source.scratch,
        lenet(),
        "cross_entropy",
        deal_dirichlet(train, 10),
        test,
        train_timeout=86_400,
        **training,
    )

    def rows() -> Iterator[tuple[object, ...]]:
        for name in names or PUBLISHED:
            with watching(test, on_point=lambda point: click.echo(point, err=True)) as points:
                problem.run(0, workers=1, strategy={"name": name})
            yield name, f"{max(point.accuracy for point in points):.2%}", f"{PUBLISHED[name]}%"

    show_table(f"Best accuracy in {rounds} rounds", ["Strategy", "Here", "Published"], rows())


@main.command()
@click.pass_obj
def faulty(source: Source) -> None:
    """On MNIST, IID: devices that send their update flipped and ten times as long."""
    problem = source.two_nn(source.dealt(), rounds=30, devices_per_round=30)
    runs = [
        (0, {"name": "fedavg"}),
        (0.2, {"name": "fedavg"}),
        (0.2, {"name": "median"}),
        (0.2, {"name": "trimmed_mean", "trim": 0.4}),
        (0.2, {"name": "krum", "faulty": 12, "keep": 15}),
        (0.05, {"name": "fedavg"}),
        (0.05, {"name": "median_of_means"}),
    ]

    def rows() -> Iterator[tuple[object, ...]]:
        for share, strategy in runs:
            masked = strategy["name"] in ("fedavg", "median_of_means")
            points = curve(
                problem,
                strategy=strategy,
                privacy=PrivacySettings(masking=masked),
                simulation=SimulationSettings(faulty=share, faults=("flip_update", "scale_update")),
            )
            yield f"{share:.0%}", strategy, masked, points[-1].round, f"{points[-1].accuracy:.2%}"

    show_table("After 30 rounds of 30", ["Faulty", "Strategy", "Masked", "Rounds", "Accuracy"], rows())


@main.command()
@click.option("--target", default=0.95, show_default=True)
@click.option("--seeds", default=1, show_default=True)
@click.pass_obj
def stragglers(source: Source, target: float, seeds: int) -> None:
    """On MNIST, IID: simulated time to a target, with speeds spread tenfold and 30 devices at work."""
    problem = source.two_nn(source.dealt(), rounds=2000, devices_per_round=30, over_selection=1)
    runs = {
        "rounds of 30": {},
        "rounds of the first 23 of 30": {
            "training": replace(problem.task.training, devices_per_round=23, over_selection=1.3)
        },
        "fedbuff": {"strategy": {"name": "fedbuff"}},
    }

    def rows() -> Iterator[tuple[object, ...]]:
        for name, tables in runs.items():
            simulation = SimulationSettings(speed=Span(2, 20))
            ends = [
                curve(problem, until=target, seed=seed, simulation=simulation, **tables)[-1]
                for seed in range(seeds)
            ]
            yield (
                name,
                *(", ".join(f"{getattr(end, key):.0f}" for end in ends) for key in ("round", "elapsed")),
            )

    show_table(f"To {target:.0%}, by seed", ["Way", "Steps", "Simulated seconds"], rows())


@main.command()
@click.pass_obj
def personal(source: Source) -> None:
    """On MNIST with two labels a device: the error on each device's own held-out fifth."""
    problem = source.two_nn(source.dealt(shards=True), rounds=100, learning_rate=0.05)
    tables = {"data": DataSpec("rows", holdout=0.2), "evaluation": EvaluationSettings(every=100, devices=100)}

    def rows() -> Iterator[tuple[object, ...]]:
        for name in ("none", "finetune", "fedper", "fedrep", "ditto", "mixture", "per_fedavg"):
            scores = problem.run(0, workers=1, personalization={"name": name}, **tables).summary["evaluation"]
            yield name, *(f"{1 - scores[key]:.2%}" for key in ("accuracy", "accuracy_worst_tenth"))

    show_table("After 100 rounds of 10", ["Personalisation", "Error", "Worst tenth"], rows())


@main.command()
@click.option("--seed", default=0, show_default=True)
@click.pass_obj
def clusters(source: Source, seed: int) -> None:
    """On MNIST, with each device's images turned by one of four right angles."""

    def turned(rows: Rows, turns: int) -> Rows:
        return np.rot90(rows[0].reshape(-1, 28, 28), turns, axes=(1, 2)).reshape(-1, 784), rows[1]

    devices = [turned(rows, index % 4) for index, rows in enumerate(source.dealt(devices=200))]
    problem = source.two_nn(devices, rounds=30, devices_per_round=32)

    def rows() -> Iterator[tuple[object, ...]]:
        for strategy in ({"name": "fedavg"}, {"name": "ifca", "clusters": 4}):
            outcome = problem.run(seed, workers=1, strategy=strategy)
            for slot, model in enumerate(outcome.clusters or [outcome.model], 1):
                scorer = InferenceModel(*inspect_model(model))
                scores = (
                    scorer.evaluate(*turned(source.test, turns), loss="cross_entropy") for turns in range(4)
                )
                yield f"{strategy['name']} {slot}", *(f"{score.accuracy:.1%}" for score in scores)

    show_table("Test accuracy after 30 rounds of 32", ["Model", "0°", "90°", "180°", "270°"], rows())


if __name__ == "__main__":
    main()
